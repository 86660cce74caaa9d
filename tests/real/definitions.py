"""The benchmarks that a checkout of MaxText defines, as the bodies of runs."""

import json
import math
import re
import subprocess
import sys

DEFINITIONS = """
import glob, importlib, json
for path in sorted(glob.glob("benchmarks/maxtext_*_model_configs.py")):
    module = importlib.import_module(path[:-3].replace("/", "."))
    for name, model in vars(module).items():
        if hasattr(model, "tuning_params") and not isinstance(model, type):
            print(json.dumps([path.split("_")[1], name, model.model_type, model.tuning_params, model.xla_flags]))
"""
CORES = {"v5p": 2}


def table(settings):
    return "\n".join(f"maxtext.{key} = {json.dumps(str(value))}" for key, value in settings.items())


def benchmark(family, name, model, settings, flags):
    """A definition names no hardware, so it gets the smallest usual slice that its axes allow."""
    ici, dcn = (abs(math.prod(v for k, v in settings.items() if k.startswith(group))) for group in ("ici_", "dcn_"))
    family = {"trillium": "v6e"}.get(family, family)
    named = re.search(r"_v5[ep]_(\d+)$", name)
    size = int(named[1]) if named else max(256, ici) * CORES.get(family, 1)
    hardware = f'accelerator = "{family}-{size}"\nslices = {dcn}\nxla-flags = {json.dumps(flags.split())}\n'
    return hardware + table({**settings, "model_name": model})


def benchmarks(folder):
    printed = subprocess.check_output([sys.executable, "-B", "-c", DEFINITIONS], cwd=folder, text=True)
    defined = [json.loads(line) for line in printed.splitlines()]
    return {f"{each[0]}-{each[1]}": benchmark(*each) for each in defined}
