"""Runs `mxb check --trace` on MaxText's own models and benchmarks, and on settings that its validation refuses.

Usage: survey_traces.py MXB MAXTEXT models|benchmarks|refusals

MAXTEXT is a checkout, for the benchmark definitions. Run it with the Python of `mxb sync`, in a copy of the example,
where there is no network. It prints each finding, for a reader to hold against MaxText's source.
"""

import contextlib
import io
import json
import subprocess
import sys
import typing
from importlib.util import find_spec
from pathlib import Path

from definitions import benchmarks, table

mxb, checkout, material = sys.argv[1:]
configs = Path(find_spec("maxtext").origin).with_name("configs")
wheels = Path("maxtext.toml").read_text().split("[wheels.cpu]")[1].split("\n\n")[0]
HEAD = f"""
project.name = "survey"
[wheels.cpu]{wheels}
[image.i]
wheels = "cpu"
push = "registry.invalid/i"
[cluster.c]
kind = "kubernetes"
outputs = "gs://bucket/runs"
"""


def refusals():
    """Each boolean flipped, and each choice taken, where MaxText itself then refuses the config."""
    from maxtext.configs import pyconfig, types

    start = ["", str(configs / "base.yml"), "run_name=r", "skip_jax_distributed_system=true", "log_config=false"]
    defaults = pyconfig.initialize(start).get_keys()
    tried = 0
    for key, field in types.MaxTextConfig.model_fields.items():
        choices = typing.get_args(field.annotation) if typing.get_origin(field.annotation) is typing.Literal else ()
        if field.annotation is bool:
            choices = [not defaults.get(key)]
        if key in ("model_name", "hardware", "skip_jax_distributed_system", "log_config"):
            continue
        for value in choices:
            tried += 1
            try:
                with contextlib.redirect_stdout(io.StringIO()):
                    pyconfig.initialize([*start, f"{key}={value}"])
            except Exception:
                yield f"{key}-{tried}", 'accelerator = "v6e-8"\n' + table({key: value})
    print(f"{tried} settings were tried")


if material == "models":
    names = sorted(path.stem for path in configs.glob("models/*.yml"))
    runs = {name: 'accelerator = "v5p-256"\n' + table({"model_name": name}) for name in names}
elif material == "benchmarks":
    runs = benchmarks(checkout)
else:
    runs = dict(refusals())

text = HEAD
for name, body in runs.items():
    text += f'[run.{json.dumps(name)}]\nimage = "i"\ncluster = "c"\nallow = ["image-hardware"]\n{body}\n'
Path("maxtext.toml").write_text(text)
for options in ([], ["--trace"]):
    done = subprocess.run([mxb, "check", "--json", *options], capture_output=True, text=True)
    report = json.loads(done.stdout or sys.exit(done.stderr))
    failed = {run for finding in report["findings"] if finding["severity"] == "error" for run in finding["runs"]}
    print("check", *options, f"refuses {len(failed)} of {len(runs)}")
print(len(report["traces"]), "were traced to their end")
for finding in report["findings"]:
    print(f"  {finding['severity']} {finding['check']} {' '.join(finding['runs'])}: {finding['message']}")
