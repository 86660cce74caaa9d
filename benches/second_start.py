"""A job's second start on another pod, with the project's compilation cache and without. `cluster` runs it."""

from measure import Comparison, Contender, Target, race, require, run
from rig import REGISTRY, Rig
from workspace import MANIFEST, Workspace, empty

HIT = "Persistent compilation cache hit for 'jit_train_step'"
STEP = "completed step: 0"
CLUSTER = """
[cluster.rig]
kind = "kubernetes"
accelerator = "v6e-8"
outputs = "disk"
[storage.disk]
kind = "pvc"
claim = "disk-pvc"
"""
# A second pod would find the first one's step in the cache. The trace before a submission is not measured here.
ONE_POD = """
accelerator = "v6e-4"
node-selector."cloud.google.com/gke-tpu-topology" = ""
allow = ["trace", "cluster-capacity", "missing-module"]
"""
# Each layer that is not scanned adds to the compiler's work.
MODEL = "base_num_decoder_layers = 8\nscan_layers = false"

# Where MaxText cannot be imported, this stands for its trainer.
SMALL_TRAINER = f"""
import pathlib, sys
settings = dict(word.split("=", 1) for word in sys.argv if "=" in word)
entry = pathlib.Path(settings["jax_cache_dir"], "entry")
print("{HIT}" if entry.exists() else "", "{STEP}")
entry.touch()
"""
SMALL_COPY = 'copy = [{ source = "trainer", to = "/opt/python/lib/python3.12/site-packages/maxtext/small" }]'


def manifest_from(example: str, *, is_small: bool) -> str:
    changes = {
        'wheels = "cpu"': f'wheels = "cpu"\npush = "{REGISTRY}/second-start"',
        "network = false": ONE_POD,
        'JAX_PLATFORMS = "cpu"': 'JAX_PLATFORMS = "cpu", JAX_LOG_COMPILES = "1"',
        "base_num_decoder_layers = 1": MODEL,
    }
    if is_small:
        changes["[image.cpu]"] = f'[source.trainer]\npath = "trainer"\n[image.cpu]\nbytecode = false\n{SMALL_COPY}'
        changes["[run.train]"] = '[run.train]\nmodule = "maxtext.small.train"'
    for old, new in changes.items():
        require(old in example, f"the example no longer has `{old}`")
        example = example.replace(old, new)
    return example + CLUSTER


def compare(workspace: Workspace, rig: Rig, rounds: int) -> Comparison:
    empty(workspace.folder / "second-start")
    project = workspace.example("second-start")
    (project / MANIFEST).write_text(manifest_from((project / MANIFEST).read_text(), is_small=workspace.is_small))
    if workspace.is_small:
        (empty(project / "trainer") / "train.py").write_text(SMALL_TRAINER)

    def mxb(*arguments: str) -> str:
        return run([*rig.prefix, *workspace.mxb(*arguments, "--on", "rig", "--var", "steps=1")], project)

    def stepped(*, from_cache: bool) -> None:
        log = mxb("logs", "train")
        require(STEP in log, "the run took no step")
        require((HIT in log) == from_cache, f"the step was {'not ' if from_cache else ''}in the cache")

    def forget() -> None:
        mxb("clean", "--yes", "--jax-cache")

    apply = [*rig.prefix, *workspace.mxb("apply", "--locked", "--yes", "--rerun", "--on", "rig", "--var", "steps=1")]
    contenders = [
        Contender("With an empty cache", apply, project, forget, lambda: stepped(from_cache=False)),
        Contender("After an earlier start", apply, project, after=lambda: stepped(from_cache=True)),
    ]
    # The warm-up has a node pull the image.
    first, second = race(contenders, rounds, warm_up=True)
    target = Target("faster with the cache", f"{first.wall / second.wall:.2f} times as fast", second.wall < first.wall)
    return Comparison("A training of one step on a new pod", [first, second], [target])
