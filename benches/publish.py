"""Building and pushing the example with 45 MB of source, against Docker and against a pipeline by hand."""

import hashlib
import json
import time
import tomllib
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from measure import Command, Comparison, Contender, Result, Sample, Target, duration, measure, require, run
from rig import REGISTRY, Rig, with_docker_28
from workspace import EXCLUDED, LOCK, MANIFEST, REPOSITORY, REQUIREMENT, Workspace, empty, link

# Docker takes minutes, so it gets this many rounds and the others three times as many.
ROUNDS = 1
BASE, IMAGE = f"{REGISTRY}/base:1", f"{REGISTRY}/image:latest"
PINNED, NEW_VERSION = "tqdm", "4.67.1"
EDITED = "src/maxtext/trainers/pre_train/train.py"
COLD, EDIT, NOTHING, PIN = JOBS = (
    "Cold build and push",
    "One source file changes",
    "Nothing changes",
    "One small pin changes",
)

# Like python:3.12-slim with uv. The peers install into its Python; mxb brings its own, and pays for that layer.
BASE_MANIFEST = f"""
[wheels.cpu]
python = "3.12"
requirements = ["uv=={{uv}}"]
[image.cpu]
base = {{{{ debian = "trixie" }}}}
wheels = "cpu"
bytecode = false
push = ["{BASE}"]
"""

ONLY_INTERPRETER = """
wheels.cpu.python = "3.12"
image.cpu = { wheels = "cpu", bytecode = false }
"""

OURS = f"""
[source.code]
path = "src"
[wheels.cpu]
python = "3.12"
requirements = {{requirements}}
exclude = ["{EXCLUDED}"]
resolution = "lowest"
{{pin}}
[image.cpu]
base = "{BASE}"
wheels = "cpu"
bytecode = false
copy = [{{{{ source = "code", to = "/deps/src" }}}}]
push = ["{IMAGE}"]
"""

DOCKERFILE = f"""
FROM {BASE}
RUN --mount=type=bind,source=wheels,target=/wheels \\
    uv pip install --system --no-cache --no-deps --no-index /wheels/*.whl
COPY src /deps/src
"""
DOCKER = REPOSITORY / "target/engines/usr/bin/docker"
# Its fastest way to a registry: zstd, no attestation, and no image in the engine, which Docker 28 would always unpack.
DOCKER_BUILD = f"""
"$1" buildx build --quiet --network none --provenance=false \\
  --output type=image,name={IMAGE},push=true,store=false,compression=zstd,oci-mediatypes=true .
"""

HAND_WHEELS = """
rm -rf root
"$1" pip install --quiet --no-config --cache-dir cache --python "$2" --no-deps --no-index wheels/*.whl \\
  --target root/opt/python/lib/python3.12/site-packages
tar -C root -cf - . | zstd --quiet --force -T2 -o wheels.tar.zst
"""
HAND_SOURCE = "tar -cf - --transform 's,^,deps/,' src | zstd --quiet --force -T2 -o src.tar.zst\n"
# With the wheels' layer in an image of its own, an edit need not read it again.
HAND_COLD = f"""
crane append --base {BASE} --new_layer wheels.tar.zst --new_tag {REGISTRY}/image:wheels
"""
HAND_TOP = f"crane append --base {REGISTRY}/image:wheels --new_layer src.tar.zst --new_tag {IMAGE}"


@dataclass
class Tool:
    name: str
    # A job that is absent cannot be done with this tool.
    commands: dict[str, Command]
    reset: Callable[[], object]
    samples: dict[str, list[Sample]] = field(default_factory=dict)
    uploaded: dict[str, int] = field(default_factory=dict)

    def result(self, job: str) -> Result:
        return Result(f"{self.name} ({self.uploaded[job] / 1e6:.1f} MB up)", self.samples[job])


def unpack_source(workspace: Workspace, project: Path) -> None:
    """MaxText's wheel stands for a checkout."""
    with zipfile.ZipFile(next(wheel for wheel in workspace.wheels if wheel.name.startswith("maxtext-"))) as archive:
        archive.extractall(project / "src", workspace.size(None, [EDITED.removeprefix("src/")]))


class Inputs:
    """The same wheels and source for every tool, before and after the pin."""

    def __init__(self, workspace: Workspace, rig: Rig) -> None:
        self.workspace, self.project = workspace, workspace.folder / "publish"
        base = workspace.example("publish-base")
        (base / MANIFEST).write_text(BASE_MANIFEST.format(uv=workspace.locked["resolver"].split()[1]))
        run(workspace.mxb("fetch"), base)
        run([*rig.prefix, *workspace.mxb("apply", "--locked")], base)
        self.versions = [self.lock(rig, pin) for pin in ("", f'pins.{PINNED} = "{NEW_VERSION}"')]
        before, after = (tomllib.loads(lock)["wheels"]["cpu"]["package"] for _, lock in self.versions)
        self.new_wheel = next(package for package in after if package["name"] == PINNED)
        names = {package["file"] for package in before}
        self.wheels = [wheel for wheel in workspace.wheels if wheel.name in names]
        require(len(self.wheels) == len(names), "the wheels are not the example's")
        self.only_interpreter = workspace.example("publish-interpreter")
        (self.only_interpreter / MANIFEST).write_text(ONLY_INTERPRETER)
        run(workspace.mxb("lock"), self.only_interpreter)
        lock = self.only_interpreter / LOCK
        lock.write_text(workspace.with_small_interpreter(lock.read_text()))

    def lock(self, rig: Rig, pin: str) -> tuple[str, str]:
        project = self.workspace.example("publish")
        (project / "src").mkdir(exist_ok=True)
        few = [f"{name}=={self.workspace.version_of(name)}" for name in (PINNED, "zipp")]
        (project / MANIFEST).write_text(OURS.format(requirements=self.workspace.size([REQUIREMENT], few), pin=pin))
        run(self.workspace.mxb("fetch", "wheels.cpu"), project)
        run([*rig.prefix, *self.workspace.mxb("lock")], project)
        return (project / MANIFEST).read_text(), self.workspace.with_small_interpreter((project / LOCK).read_text())

    def new_blob(self) -> Path:
        return self.workspace.cache / "v1/blobs" / str(self.new_wheel["hash"]).removeprefix("sha256:")

    def write(self, version: int) -> None:
        (self.project / LOCK).parent.mkdir(exist_ok=True)
        for name, text in zip((MANIFEST, LOCK), self.versions[version], strict=True):
            (self.project / name).write_text(text)

    def prepare(self, job: str) -> None:
        if job == COLD:
            wheels = empty(empty(self.project) / "wheels")
            for wheel in self.wheels:
                link(wheel, wheels / wheel.name).read_bytes()
            unpack_source(self.workspace, self.project)
            (self.project / "Dockerfile").write_text(DOCKERFILE)
            self.write(0)
            self.workspace.let_files_settle()
        elif job == EDIT:
            with (self.project / EDITED).open("a") as file:
                file.write("# edited\n")
        elif job == PIN:
            next((self.project / "wheels").glob(f"{PINNED}-*")).unlink()
            link(self.new_blob(), self.project / "wheels" / self.new_wheel["file"])
            self.write(1)


def floor(wheels: Sequence[Path]) -> float:
    """The CPU seconds of inflating and hashing every file once, with zlib and OpenSSL."""
    start = time.process_time()
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            for entry in archive.infolist():
                digest = hashlib.sha256()
                with archive.open(entry) as file:
                    while piece := file.read(1 << 20):
                        digest.update(piece)
    return time.process_time() - start


def compare(workspace: Workspace, rounds: int) -> Iterator[Comparison]:
    with with_docker_28(workspace) as rig:
        inputs, cache = Inputs(workspace, rig), workspace.folder / "publish-cache"
        rig.keep_registry()

        def reset_ours() -> None:
            workspace.fill_with_downloads(cache)
            link(inputs.new_blob(), cache / "v1/blobs" / inputs.new_blob().name)

        def reset_to_interpreter() -> None:
            """Like the peers, mxb then starts with its Python made."""
            reset_ours()
            run(workspace.mxb("apply", "--locked", "--offline", cache=cache), inputs.only_interpreter)

        apply = [*rig.prefix, *workspace.mxb("apply", "--locked", cache=cache)]
        whole = rig.bash(HAND_WHEELS + HAND_SOURCE + HAND_COLD + HAND_TOP, workspace.uv, workspace.python)
        forget = rig.bash(f'"$1" system prune --all --force && "$1" pull {BASE}', DOCKER)
        ours = Tool("mxb", dict.fromkeys(JOBS, apply), reset_ours)
        given = Tool("mxb, with its interpreter's layer built", {COLD: apply}, reset_to_interpreter)
        hand = Tool("uv, tar, zstd and crane", {COLD: whole, EDIT: rig.bash(HAND_SOURCE + HAND_TOP)}, lambda: None)
        version = run([*rig.prefix, DOCKER, "version", "--format={{.Server.Version}}"], rig.state).partition("+")[0]
        build = rig.bash(DOCKER_BUILD, DOCKER)
        docker = Tool(
            f"Docker {version} with BuildKit, uv and zstd", dict.fromkeys(JOBS, build), lambda: run(forget, rig.state)
        )
        for tool in ([ours, given, hand, docker] + [ours, given, hand] * workspace.size(2, 0)) * rounds:
            rig.reset_registry()
            tool.reset()
            for job, command in tool.commands.items():
                inputs.prepare(job)
                before = rig.stored_bytes()
                tool.samples.setdefault(job, []).append(measure(Contender(tool.name, command, inputs.project)))
                tool.uploaded[job] = rig.stored_bytes() - before
                require((tool.uploaded[job] == 0) == (job == NOTHING), f"{tool.name} pushed wrongly in: {job}")
            top = json.loads(run([*rig.prefix, "crane", "manifest", IMAGE], rig.state))["layers"][-1]
            require(tool is not docker or top["mediaType"].endswith("zstd"), "Docker did not use zstd")
        empty(cache)
        empty(inputs.project)
    yield from judge(ours, given, hand, docker, floor(inputs.wheels))


def judge(ours: Tool, given: Tool, hand: Tool, docker: Tool, floor_seconds: float) -> Iterator[Comparison]:
    def faster(job: str, peer: Tool, times: float) -> Target:
        ratio = peer.result(job).wall / ours.result(job).wall
        return Target(f"{times:g} times as fast as {peer.name}", f"{ratio:.1f} times", ratio >= times)

    def lighter(job: str, megabytes: int) -> Target:
        found = ours.uploaded[job] / 1e6
        return Target(f"under {megabytes} MB uploaded", f"{found:.1f} MB", found < megabytes)

    alike = hand.result(COLD).wall / given.result(COLD).wall
    memory = ours.result(COLD).megabytes
    targets = {
        COLD: [
            faster(COLD, docker, 12),
            faster(COLD, hand, 3.2),
            Target("the same when neither builds an interpreter", f"{alike:.1f} times", alike >= 3.2),
            Target("under 300 MB of memory", f"{memory:.0f} MB", memory < 300),
        ],
        EDIT: [faster(EDIT, docker, 10), lighter(EDIT, 2)],
        NOTHING: [],
        PIN: [faster(PIN, docker, 50), lighter(PIN, 15)],
    }
    for job in JOBS:
        note = f" (inflating and hashing the wheels once takes {duration(floor_seconds)} of CPU)" if job == COLD else ""
        results = [tool.result(job) for tool in (ours, given, hand, docker) if job in tool.commands]
        yield Comparison(job + note, results, targets[job])
