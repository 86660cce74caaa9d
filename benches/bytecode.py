"""The default image against one without bytecode: its start, its size and its cold build."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from measure import Command, Comparison, Contender, Skipped, Target, race, require, run
from workspace import ISOLATED, MANIFEST, NO_NETWORK, Workspace, empty

ROUNDS = 3

BY_HAND = """
"$1" pip install --quiet --no-config --cache-dir cache --python "$2" --target root --no-deps --no-index \\
  --compile-bytecode "${@:3}"
tar -C root -cf - . | zstd --quiet -T2 -o layer.tar.zst
"""

# With -B nothing stays for the next start, as in a container. That spares the image without bytecode the writing.
# The time ends with the imports. Python would take seconds more to take them apart, which no training waits for.
START = """
mount --rbind /dev "$1/dev"
mount -t proc proc "$1/proc"
exec chroot "$1" /usr/bin/env -i HOME=/tmp JAX_PLATFORMS=cpu /opt/python/bin/python -B \\
  -c "import os, $2; os._exit(0)"
"""


def project_with(workspace: Workspace, name: str, setting: str) -> Path:
    project, _ = workspace.light_example(f"bytecode-{name}")
    manifest = (project / MANIFEST).read_text()
    require("[image.cpu]\n" in manifest, "the example no longer has image.cpu")
    (project / MANIFEST).write_text(manifest.replace("[image.cpu]\n", f"[image.cpu]\n{setting}\n"))
    return project


def unpack(workspace: Workspace, project: Path, cache: Path, root: Path) -> int:
    """Returns the size of the image's layers."""
    layout = empty(workspace.folder / "bytecode-layout")
    run(workspace.mxb("export", "--locked", "image.cpu", "--oci", str(layout), cache=cache), project)

    def blob(digest: str) -> Path:
        return layout / "blobs" / digest.replace(":", "/")

    manifest = blob(json.loads((layout / "index.json").read_text())["manifests"][0]["digest"])
    layers = [blob(layer["digest"]) for layer in json.loads(manifest.read_text())["layers"]]
    for layer in layers:
        run(["tar", "-xzf", layer], root)
    size = sum(layer.stat().st_size for layer in layers)
    empty(layout)
    return size


def compare(workspace: Workspace, rounds: int) -> Iterator[Comparison | Skipped]:
    cold, scratch = workspace.folder / "bytecode-cache", workspace.folder / "peer"
    # A trial takes the layers of Debian and Python from the usual cache.
    cache = workspace.size(cold, workspace.cache)
    without = project_with(workspace, "none", "bytecode = false")
    default = project_with(workspace, "default", "")
    files = {package["file"] for package in workspace.light_example("bytecode-default")[1]}
    wheels = [wheel for wheel in workspace.wheels if wheel.name in files]

    def build(name: str, project: Path) -> Contender:
        command = [*NO_NETWORK, *workspace.mxb("apply", "--locked", "-j", "2", "image.cpu", cache=cache)]
        return Contender(name, command, project, lambda: workspace.fill_with_downloads(cold))

    def compiled_by_uv() -> None:
        require(any(scratch.glob("root/tqdm/__pycache__/*.pyc")), "uv did not compile the wheels")

    by_hand: Command = [
        *NO_NETWORK,
        "bash",
        "-e",
        "-o",
        "pipefail",
        "-c",
        BY_HAND,
        "-",
        workspace.uv,
        workspace.python,
        *wheels,
    ]
    contenders = [
        Contender(
            "uv `--compile-bytecode`, tar and `zstd -T2`", by_hand, scratch, lambda: empty(scratch), compiled_by_uv
        )
    ]
    # The whole standard library is no small input.
    if not workspace.is_small:
        contenders.append(build("mxb, `bytecode = true`", project_with(workspace, "all", "bytecode = true")))
    contenders += [build("mxb, `bytecode = false`", without), build("mxb, by default", default)]
    builds = race(contenders, rounds, warm_up=False)
    ratio = builds[-1].wall / builds[-2].wall
    target = Target("at most 2.5 times as long as without bytecode", f"{ratio:.2f} times", ratio <= 2.5)
    yield Comparison("A cold build with bytecode, from downloaded wheels", builds, [target])

    if os.geteuid() == 0:
        yield starts(workspace, {"Without bytecode": without, "By default": default}, cache, scratch, rounds)
    else:
        yield Skipped("starting an image needs root")
    empty(cold)
    empty(scratch)


def starts(workspace: Workspace, projects: dict[str, Path], cache: Path, scratch: Path, rounds: int) -> Comparison:
    module = workspace.size("maxtext.trainers.pre_train.train", "tqdm")
    contenders, sizes = [], []
    empty(scratch)
    for name, project in projects.items():
        root = empty(scratch / project.name)
        sizes.append(unpack(workspace, project, cache, root))
        contenders.append(Contender(name, [*ISOLATED, "bash", "-e", "-c", START, "-", root, module], scratch))
    without, default = race(contenders, rounds, warm_up=False)
    speed, growth = without.wall / default.wall, sizes[1] / sizes[0] - 1
    found = f"{growth:.1%}: {sizes[1] / 1e6:.0f} MB against {sizes[0] / 1e6:.0f} MB"
    targets = [
        Target("at least 2.2 times as fast", f"{speed:.2f} times", speed >= 2.2),
        Target("at most 10% more bytes", found, growth <= 0.1),
    ]
    return Comparison("From an image's start to the end of MaxText's imports", [without, default], targets)
