"""Imports MaxText's own scripts, and the launch commands in guides. Each script's runs are held against bash.

Usage: survey_scripts.py MXB MAXTEXT [FOLDER_OF_GUIDES...]

Run it in an empty folder, in a namespace with no network: it runs the scripts, with stand-ins for their tools.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

mxb, maxtext, *guides = sys.argv[1:]
RECORDER = """#!{python} -IS
import json, os, sys
if os.path.basename(sys.argv[0]).startswith("python"):
    open(os.environ["RECORD"], "a").write(json.dumps([sys.argv[1:], dict(os.environ)]) + "\\n")
"""
TOOLS = [
    *"python python3 pip uv gcloud gsutil gcsfuse fusermount huggingface-cli hf".split(),
    *"bash git wget curl cp mv rm mkdir tee sleep".split(),
]
SAMPLES = {
    "zone": "us-east5-b",
    "location": "us-east5-b",
    "region": "us-east5",
    "topology": "2x4",
    "image": "example.invalid/p/i",
    "type": "v6e-8",
    "accelerator": "v6e-8",
    "slices": "2",
    "nodes": "2",
    "restarts": "2",
    "scratch": "gs://bucket",
    "dir": "gs://bucket",
    "directory": "gs://bucket",
    "output-path": "gs://bucket",
    "date": "date",
}
# What a shell gives every program, and the flags, whose spacing differs.
GIVEN = re.compile("_|PWD|OLDPWD|SHLVL|PATH|HOME|RECORD|LC_CTYPE")
TRAINER = "maxtext.trainers.pre_train.train"
LAUNCH = re.compile(r"workload create|job submit|tpu-vm ssh.*--command|benchmark_runner xpk", re.S)

tools = Path("bin").resolve()
tools.mkdir(exist_ok=True)
for tool in TOOLS:
    (tools / tool).write_text(RECORDER.format(python=sys.executable))
(tools / "date").write_text("#!/bin/sh\necho date\n")
for tool in tools.iterdir():
    tool.chmod(0o755)


def sample(name):
    return next((value for ending, value in SAMPLES.items() if name.lower().endswith(ending)), "sample")


def record(script, variables, arguments=()):
    """The calls of MaxText that a script makes, in an empty folder."""
    log = Path("record").resolve()
    log.write_text("")
    shutil.rmtree("empty", ignore_errors=True)
    os.mkdir("empty")
    own = {"PATH": f"{tools}:/usr/bin:/bin", "RECORD": str(log), "HOME": variables.get("HOME", "/none")}
    command = ["/bin/bash", "-c", f"PWD=.; {script}", "script", *arguments]
    subprocess.run(command, env={**variables, **own}, capture_output=True, cwd="empty", stdin=subprocess.DEVNULL)
    calls = [json.loads(line) for line in log.read_text().splitlines()]
    return [call for call in calls if re.search("maxtext|tests", " ".join(call[0][:2]), re.I)]


def normal(words, variables, given):
    """mxb finds a module's own config, names a run that has no name, and keeps tokens out of arguments."""
    words = [word.replace("configs//", "configs/").removeprefix("./") for word in words if word != "-u"]
    is_default = re.compile(r".*/configs/(base|post_train/(sft|rl|dpo|distillation))\.yml|.*access_token=.*")
    words = [word for word in words if not is_default.fullmatch(word)]
    settings = dict(word.split("=", 1) for word in words if "=" in word)
    kept = {key: " ".join(value.split()) for key, value in variables.items() if not GIVEN.fullmatch(key)}
    kept = {key: value for key, value in kept.items() if key not in given and not key.endswith("TOKEN")}
    return [word for word in words if "=" not in word], settings, kept


def by_mxb(programs, secrets):
    calls = []
    for step in (step for program in programs for step in program["steps"]):
        if "command" in step:
            calls += record(step["command"], {**step["env"], **secrets})
        else:
            config = [step["config"]] if step["config"] else []
            calls.append([["-m", step["module"] or TRAINER, *config, *step["settings"]], step["env"]])
    return calls


def difference(script, manifest, programs):
    variables, arguments = {}, {}
    for name, declared in manifest.get("vars", {}).items():
        number = re.fullmatch(r"It stands for \$(\d)", declared["description"])
        if number:
            arguments[int(number[1])] = sample(name)
        else:
            variables["PROJECT_ID" if name == "project" else name.upper().replace("-", "_")] = sample(name)
    runs = manifest["run"].values()
    secrets = {origin["env"]: "token" for run in runs for origin in run.get("secrets", {}).values()}
    listed = [arguments.get(number, "") for number in range(1, max(arguments, default=0) + 1)]
    # A blank is for the reader to fill in, and what a script sources is not here.
    text = re.sub(r"""^((?:export )?(\w+))=(""|'')(?= |$)""", r"\1=${\2:-}", script.read_text(), flags=re.M)
    theirs = record(re.sub(r"^( *)(source|cd) .*", r"\1:", text, flags=re.M), variables | secrets, listed)
    ours = by_mxb(programs, secrets)
    if len(theirs) != len(ours):
        return f"bash makes {len(theirs)} calls, and mxb {len(ours)}"
    for their_call, our_call in zip(theirs, ours, strict=True):
        expected, found = (normal(*call, variables) for call in (their_call, our_call))
        for key in ("run_name", "base_output_directory"):
            if key not in expected[1]:
                found[1].pop(key, None)
        # The date is left out of a single run's name and output.
        if "date" not in variables.values():
            expected = json.loads(re.sub(r"[-_]date\b|(?<![a-z])date[-_/]|(?<=/)date\b", "", json.dumps(expected)))
        if list(expected) != list(found):
            pairs = [set(side[1].items()) | set(side[2].items()) | {tuple(side[0])} for side in (expected, found)]
            return sorted(pairs[0] ^ pairs[1])
    return None


def imported(path, *options):
    """The manifest and what it renders to, or else why not."""
    done = subprocess.run([mxb, "import", "--offline", *options, path], capture_output=True, text=True)
    if done.returncode:
        return None, done.stderr
    Path("maxtext.toml").write_text(done.stdout)
    manifest = tomllib.loads(done.stdout)
    values = [f"--var={name}={sample(name)}" for name in manifest.get("vars", {})]
    runs = [f"run.{name}" for name in manifest.get("run", {})]
    render = subprocess.run([mxb, "render", "--offline", *runs, *values], capture_output=True, text=True)
    if render.returncode or not runs:
        return None, render.stderr
    return manifest, json.loads(render.stdout)


scripts = sorted(path for path in Path(maxtext).rglob("*.sh") if {"end_to_end", "configs"} & set(path.parts))
rendered = equal = compared = 0
for script in scripts:
    manifest, result = imported(script)
    if manifest is None:
        print(f"FAILS {script}: {' '.join(result.split())[-300:]}")
        continue
    rendered += 1
    if all(each.get("kind") == "Program" for each in result):
        compared += 1
        different = difference(script, manifest, result)
        equal += different is None
        if different is not None:
            print(f"DIFFERS {script}: {str(different)[:400]}")
print(f"{rendered} of {len(scripts)} scripts import and render; {equal} of {compared} that start MaxText equal bash")

launches = passed = 0
for page in sorted(path for folder in guides for path in Path(folder).rglob("*.md")):
    blocks = re.findall(r"^ *```[^\n]*\n(.*?)^ *```", page.read_text(), re.S | re.M)
    for number, block in enumerate(blocks):
        # A log or a list of options is no command.
        if not LAUNCH.search(block) or not re.search(r"--command|headless|--model_name", block) or "[XPK]" in block:
            continue
        settings = [line for earlier in blocks[:number] for line in earlier.splitlines() if line.startswith("export ")]
        Path("launch.md").write_text("```sh\n" + "\n".join(settings) + "\n```\n```sh\n" + block + "```\n")
        manifest, result = imported("launch.md", "--maxtext", maxtext)
        launches += 1
        passed += manifest is not None
        if manifest is None:
            print(f"FAILS {page}, block {number}: {' '.join(result.split())[-300:]}")
print(f"{passed} of {launches} launch commands in the guides import and render")
