"""Runs `mxb check` on MaxText's own models and benchmarks, and on the published recipes.

Usage: survey_checks.py MXB MAXTEXT_GIT RECIPES REVISION...

MAXTEXT_GIT is a clone of MaxText, and RECIPES a checkout of tpu-recipes. Run it in an empty folder, where there is no
network. It prints each finding, for a reader to hold against MaxText's source.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

from definitions import benchmarks, table

mxb, git, recipes, *revisions = sys.argv[1:]


def checkout(revision):
    folder = Path(revision)
    if not folder.exists():
        folder.mkdir()
        listed = subprocess.check_output(["git", "-C", git, "ls-tree", "-r", "--name-only", revision], text=True)
        wanted = [path for path in listed.splitlines() if path.endswith((".py", ".yml"))]
        archive = subprocess.check_output(["git", "-C", git, "archive", revision, *wanted], stderr=subprocess.DEVNULL)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


def check(title, revision, runs):
    text = 'project.name = "survey"\n'
    text += f'[source.m]\npath = "{checkout(revision)}"\n[cluster.c]\nkind = "kubernetes"\n'
    text += '[image.m]\ncopy = [{ source = "m", to = "/deps" }]\nworkdir = "/deps"\n'
    for name, body in runs.items():
        text += f'[run.{json.dumps(name)}]\nimage = "m"\ncluster = "c"\n{body}\n'
    Path("maxtext.toml").write_text(text)
    done = subprocess.run([mxb, "check", "--json"], capture_output=True, text=True)
    findings = json.loads(done.stdout or sys.exit(done.stderr))["findings"]
    failed = {run for finding in findings if finding["severity"] == "error" for run in finding["runs"]}
    print(f"{title} at {revision}: {len(runs) - len(failed)} of {len(runs)} pass")
    for finding in findings:
        print(f"  {finding['severity']} {finding['check']} {' '.join(finding['runs'])}: {finding['message']}")


for revision in revisions:
    folder = checkout(revision)
    models = [path.stem for path in folder.glob("**/configs/models/*.yml")]
    check("Models", revision, {name: 'accelerator = "v6e-256"\n' + table({"model_name": name}) for name in models})
    check("Benchmarks", revision, benchmarks(folder))

by_commit = {}
for script in sorted(Path(recipes).glob("**/run_recipe.sh")):
    text, readme = script.read_text(), script.with_name("README.md").read_text()
    arguments, commit = re.search(r'MAXTEXT_ARGS="([^"]*)"', text), re.search(r"git checkout (\S+)", readme)
    if arguments and commit:
        hardware = re.search(r"--(?:device|tpu)-type=(\S+)", text)[1]
        command = (
            "python3 -m MaxText.train "
            if "-m MaxText.train" in text
            else "python3 -m maxtext.trainers.pre_train.train "
        )
        command += re.search(r"\S+/configs/base.yml", text)[0] + " " + arguments[1].replace("\\\n", "")
        name = "-".join(script.relative_to(recipes).parts[2:4])
        by_commit.setdefault(commit[1], {})[name] = f'accelerator = "{hardware}"\ncommand = {json.dumps(command)}'
for commit, runs in by_commit.items():
    check("Recipes", commit, runs)
