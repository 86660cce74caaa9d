"""Starts the MaxText of an image whose files mxb has not seen. The arguments: MODULE CONFIG SETTING..."""

import os
import sys


def main(module: str, config: str, *settings: str) -> None:
    roots = [os.path.abspath(root) for root in [*sys.path, "src", "/deps/src", "/deps"]]
    trainers = ["maxtext/trainers/pre_train/train.py", "MaxText/train.py"]
    found = [(root, each) for root in roots for each in trainers if os.path.isfile(f"{root}/{each}")]
    if not found:
        sys.exit("mxb: this image has no MaxText on its Python path, in its working folder or in /deps")
    root, trainer = found[0]
    with open(f"{root}/{trainer}", encoding="utf-8") as file:
        is_module = trainer == trainers[0] or "from MaxText" in file.read()
    configs = [f"{root}/{package}/configs/base.yml" for package in ["maxtext", "MaxText"]]
    start = ["-m", module or trainer[:-3].replace("/", ".")] if module or is_module else [f"{root}/{trainer}"]
    base = [config] if config else [path for path in configs if os.path.isfile(path)][:1]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), root]))
    os.execv(sys.executable, [sys.executable, *start, *base, *settings])


main(*sys.argv[1:])
