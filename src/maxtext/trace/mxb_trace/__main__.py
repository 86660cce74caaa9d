"""Reads an order, imports its programs once, and tries each case in a process of its own.

A case's verdict is a JSON file. One that has none was cut short, which says nothing about its settings.
"""

import contextlib
import importlib
import json
import os
import signal
import sys
import traceback
from typing import Any

from . import causes


def import_all(modules: list[str]) -> dict[str, dict[str, Any]]:
    """The verdict for each module that cannot be imported."""
    failures = {}
    for module in modules:
        try:
            importlib.import_module(module)
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            failures[module] = {"failure": causes.describe("import", error)}
    return failures


def save(case: dict[str, Any], verdict: dict[str, Any]) -> None:
    with open(case["verdict"] + ".part", "w", encoding="utf-8") as file:
        json.dump(verdict, file)
    os.replace(case["verdict"] + ".part", case["verdict"])


def start(case: dict[str, Any], patience: int) -> None:
    if os.fork() != 0:
        return
    try:
        signal.alarm(patience)
        log = os.open(case["log"], os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        os.dup2(log, 1)
        os.dup2(log, 2)
        save(case, importlib.import_module(".trial", __package__).judge(case))
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def main() -> None:
    # The folder of this package is not the run's.
    del sys.path[0]
    with open(sys.argv[1], encoding="utf-8") as file:
        order = json.load(file)
    cases = order["cases"]
    signal.alarm(order["patience"])
    failures = import_all(list(dict.fromkeys(case["module"] for case in cases)))
    for case in cases:
        if case["module"] in failures:
            save(case, failures[case["module"]])
    cases = [case for case in cases if case["module"] not in failures]
    if cases:
        importlib.import_module(".trial", __package__).prepare(cases)
    signal.alarm(0)
    for position, case in enumerate(cases):
        if position >= order["jobs"]:
            os.wait()
        start(case, order["patience"])
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()


try:
    main()
except Exception:
    traceback.print_exc()
finally:
    # At exit, MaxText signals processes that are not its own.
    os._exit(0)
