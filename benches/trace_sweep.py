"""`check --trace` of a sweep of 20 settings with MaxText 0.2.7, against the trace of one of them."""

import itertools
import json
import time
from collections.abc import Iterator

from measure import Command, Comparison, Contender, Skipped, Target, duration, race, require, run
from workspace import ISOLATED, MANIFEST, Workspace

ROUNDS = 3
SWEEP = """
[cluster.tpus]
kind = "kubernetes"
accelerator = "v6e-16"
outputs = "gs://bucket/runs"

[run.one]
image = "cpu"
cluster = "tpus"
allow = ["image-hardware"]    # the example's wheels have no libtpu
maxtext = {{ model_name = "llama3.1-8b", dataset_type = "synthetic", init_weights_seed = {seed} }}

[run.sweep]
extends = "one"
matrix.batch = [1, 2, 4, 8, 16]
matrix.remat = ["full", "minimal", "save_qkv_proj", "save_out_proj"]
maxtext.per_device_batch_size = "${{{{ matrix.batch }}}}"
maxtext.remat_policy = "${{{{ matrix.remat }}}}"
"""


def compare(workspace: Workspace, rounds: int) -> Iterator[Comparison | Skipped]:
    if workspace.is_small:
        yield Skipped("it needs all of MaxText, which the real tier's `check` traces")
        return
    project = workspace.example("trace")
    example = (project / MANIFEST).read_text()
    seeds = itertools.count(int(time.time()) % 10**9)

    def forget_verdicts() -> None:
        (project / MANIFEST).write_text(example + SWEEP.format(seed=next(seeds)))

    def tracing(name: str) -> Command:
        return [*ISOLATED, *workspace.mxb("check", "--trace", "--json", name)]

    forget_verdicts()
    run(workspace.mxb("fetch", "--locked"), project)
    contenders = [
        Contender("one setting", tracing("one"), project, before=forget_verdicts),
        Contender("20 settings", tracing("sweep"), project, before=forget_verdicts),
        Contender("20 settings again", tracing("sweep"), project),
    ]
    run(tracing("one"), project)
    one, sweep, again = race(contenders, rounds, warm_up=False)
    traces = json.loads(run(tracing("sweep"), project))["traces"]
    require(len(traces) == 20, f"only {len(traces)} settings were traced")
    target = Target("20 settings take under 60 s", duration(sweep.wall), sweep.wall < 60)
    yield Comparison("Tracing a sweep", [one, sweep, again], [target])
