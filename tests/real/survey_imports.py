"""Imports and renders every recipe of tpu-recipes, and holds each script's run against what bash passes to xpk.

Usage: survey_imports.py MXB RECIPES MAXTEXT_GIT

Run it in an empty folder, in a namespace with no network: it runs the recipes' scripts, with stand-ins for their tools.
"""

import json
import os
import re
import subprocess
import sys
import time
import tomllib
from pathlib import Path

mxb, recipes, maxtext = sys.argv[1:]
RECORDER = """#!{python}
import json, os, sys
name = os.path.basename(sys.argv[0])
if name == "xpk" or name.startswith("python"):
    open(os.environ["RECORD"], "a").write(json.dumps([sys.argv[1:], dict(os.environ)]) + "\\n")
"""
SAMPLES = {"zone": "us-east5-b", "region": "us-east5", "image": "example.invalid/p/i", "type": "v6e-8", "dir": "gs://b"}
# What a shell, or mxb, gives every program, and the token, which becomes a secret.
GIVEN = re.compile(
    "_|HF_TOKEN|PWD|OLDPWD|SHLVL|PATH|HOME|RECORD|USER|LC_CTYPE|PYTHONUNBUFFERED|MXB_.*|MEGASCALE_.*|TPU_WORKER_.*"
)
DEBUG = re.compile("TPU_(STDERR_LOG|MIN_LOG)_LEVEL|TF_CPP_MIN_LOG_LEVEL|TPU_VMODULE")

tools = Path("bin").resolve()
tools.mkdir(exist_ok=True)
for tool in ["xpk", "python", "python3", "pip", "gsutil", "gcloud", "uv"]:
    (tools / tool).write_text(RECORDER.format(python=sys.executable))
    (tools / tool).chmod(0o755)


def sample(name):
    return next((value for ending, value in SAMPLES.items() if name.lower().endswith(ending)), "sample")


def record(command, variables):
    """The last call of xpk or Python that a command line makes."""
    log = Path("record").resolve()
    log.write_text("")
    own = {"PATH": f"{tools}:/usr/bin:/bin", "RECORD": str(log), "HOME": os.getcwd(), "USER": "ada"}
    subprocess.run(command, env={**variables, **own}, capture_output=True)
    return json.loads(log.read_text().splitlines()[-1])


def normal(arguments, variables, name):
    """mxb names the run and finds the trainer and its config, so those are left out."""
    is_own = re.compile(
        r'-m|-c|.*import os.*|{"roots":.*|' r"(src\.)?(maxtext|MaxText)\..*train|.*configs/base.yml|run_name=.*|", re.S
    )
    arguments = [re.sub(f"(?<!model_name=){name}", "NAME", word) for word in arguments if not is_own.fullmatch(word)]
    settings = dict(word.split("=", 1) if "=" in word else (word, "") for word in arguments)
    kept = {key: value for key, value in variables.items() if not GIVEN.fullmatch(key) and not DEBUG.fullmatch(key)}
    return settings, {key: " ".join(re.sub(name, "NAME", value).split()) for key, value in kept.items()}


def inert(command):
    return re.sub(r"\bcd /|\bbash setup.sh|\bsource |\btee ", lambda found: f": {found[0]}", command)


def by_bash(script):
    text = re.sub(r'^(export (\w+))=""', lambda m: f"{m[1]}={sample(m[2])}", script.read_text(), flags=re.M)
    text = re.sub(r"<[\w-]+>", "sample", re.sub(r"^( *)source .*|^( *)exit 1", r"\1:", text, flags=re.M))
    given = {name: sample(name) for name in ["PROJECT_ID", "ZONE", "CLUSTER_NAME", "BASE_OUTPUT_DIR", "WORKLOAD_IMAGE"]}
    arguments, _ = record(["bash", "-c", text], given)
    options = dict(word.split("=", 1) for word in arguments if "=" in word)
    inner, variables = record(["bash", "-c", inert(options["--command"])], {})
    return normal(inner, variables, re.escape(options["--workload"]))


def by_mxb(objects, name):
    jobset = next(each for each in objects if each["kind"] == "JobSet")
    container = jobset["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]["spec"]["containers"][0]
    variables = {each["name"]: each["value"].replace("$$", "$") for each in container["env"] if "value" in each}
    words = [word.replace("$$", "$") for word in container["command"] + container.get("args", [])]
    return normal(*record([inert(word) for word in words[words.index("mxb") + 1 :]], variables), rf"\b{name}\b(?!\.)")


units = sorted(path for path in Path(recipes).rglob("*") if path.name in ("run_recipe.sh", "k8s_manifest.yaml"))
units += sorted(path for path in Path(recipes).rglob("*.sh") if "benchmark_runner" in path.read_text())
units = [path for path in units if "archive" not in path.parts]
rendered, equal, scripts, seconds = 0, 0, 0, 0.0
for unit in units:
    readme = next(path for path in (unit.with_name("README.md"), unit.parent.with_name("README.md")) if path.exists())
    started = time.perf_counter()
    done = subprocess.run([mxb, "import", "--maxtext", maxtext, readme, unit], capture_output=True, text=True)
    seconds += time.perf_counter() - started
    # A README fills in what its script leaves blank, so the script alone is what bash is compared with.
    alone = (
        subprocess.run([mxb, "import", unit], capture_output=True, text=True) if unit.name == "run_recipe.sh" else None
    )
    for imported in filter(None, [done, alone]):
        Path("maxtext.toml").write_text(imported.stdout)
        manifest = tomllib.loads(imported.stdout)
        values = [f"--var={name}={sample(name)}" for name in manifest.get("vars", {})]
        runs = [f"run.{name}" for name in manifest.get("run", {})]
        render = subprocess.run([mxb, "render", "--offline", *runs, *values], capture_output=True, text=True)
        if imported.returncode or render.returncode or not runs:
            print(f"FAILS {unit}\n{(render if imported.returncode == 0 else imported).stderr[-600:]}")
            break
        rendered += imported is done
        if imported is alone:
            theirs, ours = by_bash(unit), by_mxb(json.loads(render.stdout), runs[0][4:])
            equal += theirs == ours
            for expected, found in zip(theirs, ours, strict=True):
                if different := set(expected.items()) ^ set(found.items()):
                    print(f"DIFFERS {unit}: {sorted(different)}")
    scripts += alone is not None
print(f"{rendered} of {len(units)} import and render, in {seconds:.2f} s; {equal} of {scripts} scripts equal bash")
