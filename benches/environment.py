"""`exec` with nothing to do against `uv run`, and the environment after one small pin against `uv pip install`."""

import itertools
import json
import re
import shutil
import tomllib
from collections.abc import Iterator
from pathlib import Path

from measure import Comparison, Contender, Target, race, require, run
from workspace import LOCK, Workspace, empty, link

ROUNDS = 21
PINNED, NEW_VERSION = "tqdm", "4.67.1"


def uv_project(workspace: Workspace) -> Path:
    """A project whose lock and `.venv` have the example's wheels. It has no index, and follows no requirement."""
    project = empty(workspace.folder / "environment-peer")
    names = [wheel.name.split("-")[:2] for wheel in workspace.wheels]
    (project / "pyproject.toml").write_text(
        f'[project]\nname = "peer"\nversion = "0"\nrequires-python = "==3.12.*"\n'
        f"dependencies = {json.dumps([f'{name}=={version}' for name, version in names])}\n"
        f'[tool.uv]\nno-index = true\ncache-dir = "cache"\nfind-links = ["{workspace.wheels[0].parent}"]\n'
        + "".join(
            f'[[tool.uv.dependency-metadata]]\nname = "{name}"\nversion = "{version}"\n' for name, version in names
        )
    )
    run([workspace.uv, "sync", "--offline", "--quiet", "--python", workspace.python], project)
    require(len(list(project.glob(".venv/lib/*/site-packages/*.dist-info"))) == len(names), "uv lacks a wheel")
    return project


def pinned(workspace: Workspace, project: Path) -> tuple[str, Path]:
    """The project's lock with another version of one package, and that wheel."""
    alone = workspace.example("environment-pin", requirements=(f"{PINNED}=={NEW_VERSION}",))
    run(workspace.mxb("fetch", "wheels.cpu"), alone)
    [package] = tomllib.loads((alone / LOCK).read_text())["wheels"]["cpu"]["package"]
    entry = re.compile(rf'(?<=\[\[wheels\.cpu\.package\]\]\nname = "{PINNED}"\n)(.+\n)+')
    new_entry = entry.search((alone / LOCK).read_text())
    require(new_entry is not None, f"the lock has no {PINNED}")
    lock = entry.sub(new_entry[0] if new_entry else "", (project / LOCK).read_text())
    blob = workspace.cache / "v1/blobs" / package["hash"].removeprefix("sha256:")
    return lock, link(blob, empty(alone / "wheel") / package["file"])


def compare(workspace: Workspace, rounds: int) -> Iterator[Comparison]:
    project = workspace.example("environment")
    peer = uv_project(workspace)
    idle = workspace.mxb("exec", "--locked", "--offline", "--", "true")
    contenders = [
        Contender("mxb exec", idle, project),
        Contender("uv run", ["env", workspace.uv, "run", "--offline", "true"], peer),
        Contender("mxb exec without its watcher", ["env", "MXB_NO_WATCHER=1", *idle[1:]], project),
    ]
    ours, theirs, unwatched = race(contenders, rounds, warm_up=True)
    ratio = ours.wall / theirs.wall
    target = Target("within 1.5 times `uv run`", f"{ratio:.2f} times", ratio <= 1.5)
    yield Comparison("`exec` with nothing to do", [ours, unwatched, theirs], [target])

    old_wheel = next(wheel for wheel in workspace.wheels if wheel.name.startswith(f"{PINNED}-"))
    new_lock, new_wheel = pinned(workspace, project)
    states = [(new_lock, new_wheel), ((project / LOCK).read_text(), old_wheel)]
    our_states = itertools.cycle(states)
    their_states = itertools.cycle(states)
    site = Path(run([*idle[:-1], "python", "-c", "import site; print(site.getsitepackages()[0])"], project).strip())
    wanted = [""]

    def move_lock() -> None:
        lock, wheel = next(our_states)
        (project / LOCK).write_text(lock)
        wanted[0] = wheel.name.split("-")[1]

    def move_requirements() -> None:
        _, wheel = next(their_states)
        others = ["==".join(each.name.split("-")[:2]) for each in workspace.wheels if each != old_wheel]
        wanted[0] = wheel.name.split("-")[1]
        (peer / "requirements.txt").write_text("\n".join([*others, f"{PINNED}=={wanted[0]}"]))

    def has_pin(folder: Path) -> None:
        found = [path.name for path in folder.glob(f"{PINNED}-*.dist-info")]
        require(found == [f"{PINNED}-{wanted[0]}.dist-info"], f"{folder} has {found}, and not {wanted[0]}")

    install = [workspace.uv, "pip", "install", "--offline", "--no-deps", "--find-links", str(new_wheel.parent)]
    contenders = [
        Contender("mxb exec", idle, project, move_lock, lambda: has_pin(site)),
        Contender(
            "uv pip install",
            ["env", *install, "--python", ".venv", "--requirements", "requirements.txt"],
            peer,
            move_requirements,
            lambda: has_pin(peer / ".venv/lib/python3.12/site-packages"),
        ),
    ]
    ours, theirs = race(contenders, rounds, warm_up=True)
    shutil.rmtree(peer)
    ratio = ours.wall / theirs.wall
    target = Target("within 2 times `uv pip install`", f"{ratio:.2f} times", ratio <= 2)
    yield Comparison("The environment after one small pin", [ours, theirs], [target])
