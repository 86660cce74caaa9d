"""From an edit to a submitted workload, following 1 GB of logs, and a second start, on the rig's Kubernetes."""

import json
from collections.abc import Iterator

import second_start
from measure import Comparison, Contender, Target, duration, race, require, run
from publish import EDITED, unpack_source
from rig import REGISTRY, Rig, with_kubernetes
from workspace import MANIFEST, Workspace, empty

ROUNDS = 5
GIGABYTE = 10**9
CLUSTER = '[cluster.rig]\nkind = "kubernetes"\naccelerator = "v6e-8"\n'
# No node has this label, so that none spends the measured time on pulling the image.
NOWHERE = 'node-selector.bench = "nowhere"\n[source.code]\npath = "src"\n'
IMAGE = f'wheels = "cpu"\ncopy = [{{ source = "code", to = "/deps/src" }}]\npush = "{REGISTRY}/image"'
TALKER = f"""
[image.base]
ref = "{REGISTRY}/debian:base"
[run.talk]
image = "base"
cluster = "rig"
queue = false
accelerator = "v6e-4"
node-selector."cloud.google.com/gke-tpu-topology" = ""
command = "head -c SIZE < <(yes {"x" * 499}); sleep PAUSE"
"""


def compare(workspace: Workspace, rounds: int) -> Iterator[Comparison]:
    with with_kubernetes(workspace, "xpk-up.sh") as rig:
        yield submit(workspace, rig, rounds)
        yield follow(workspace, rig)
        yield second_start.compare(workspace, rig, rounds)


def submit(workspace: Workspace, rig: Rig, rounds: int) -> Comparison:
    empty(workspace.folder / "submit")
    project = workspace.example("submit")
    unpack_source(workspace, project)
    (project / MANIFEST).write_text(
        (project / MANIFEST).read_text().replace('wheels = "cpu"', IMAGE) + CLUSTER + NOWHERE
    )
    workspace.let_files_settle()

    def edit() -> None:
        run([*rig.prefix, *workspace.mxb("cancel", "train", "--on", "rig")], project)
        with (project / EDITED).open("a") as file:
            file.write("# edited\n")

    def is_submitted() -> None:
        require(len(run([*rig.prefix, "kubectl", "get", "jobsets", "-o", "name"], project).split()) == 1, "no JobSet")

    apply = [*rig.prefix, *workspace.mxb("apply", "--locked", "--yes", "--detach", "--on", "rig")]
    rendered = [*rig.prefix, *workspace.mxb("render", "--locked", "--on", "rig")]

    def write_objects() -> None:
        edit()
        (project / "jobset.json").write_text(json.dumps(json.loads(run(rendered, project))[0]))

    def remove_objects() -> None:
        run([*rig.prefix, "kubectl", "delete", "-f", "jobset.json"], project)

    create = [*rig.prefix, "kubectl", "create", "-f", "jobset.json"]
    contenders = [
        Contender("mxb: build, push, dry run and submit", apply, project, edit, is_submitted),
        Contender("kubectl: submit alone", create, project, write_objects, remove_objects),
    ]
    results = race(contenders, rounds, warm_up=True)
    target = Target("under 1.5 s", duration(results[0].wall), results[0].wall < 1.5)
    return Comparison("From a source edit to a submitted workload", results, [target])


def follow(workspace: Workspace, rig: Rig) -> Comparison:
    project = empty(workspace.folder / "talk")
    size = workspace.size(GIGABYTE, 100_000)
    talker = TALKER.replace("SIZE", str(size)).replace("PAUSE", workspace.size("5", "0"))
    (project / MANIFEST).write_text('project.name = "talk"\n' + CLUSTER + talker)

    def is_whole(name: str) -> None:
        require((project / name).stat().st_size == size, f"{name} is not whole")
        (project / name).unlink()

    apply = rig.bash('exec "$@" 2>/dev/null', *workspace.mxb("apply", "--yes"))
    logs = rig.bash('exec "$@" >printed', *workspace.mxb("logs", "talk", "--follow"))
    kubectl = rig.bash("exec kubectl logs --follow --tail=-1 -l mxb/workload >printed")
    contenders = [
        Contender("mxb apply, as the pod prints", apply, project, after=lambda: is_whole(".mxb/runs/talk/1/log")),
        Contender("mxb logs -f", logs, project, after=lambda: is_whole("printed")),
        Contender("kubectl logs -f", kubectl, project, after=lambda: is_whole("printed")),
    ]
    results = race(contenders, 1, warm_up=False)
    memory = max(result.megabytes for result in results[:2])
    target = Target("under 100 MB", f"{memory:.0f} MB", memory < 100)
    return Comparison(f"Following {size / GIGABYTE:g} GB of logs", results, [target])
