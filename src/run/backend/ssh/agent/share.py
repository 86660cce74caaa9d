"""This host's share of an output folder."""

import hashlib
import os
import shutil
from typing import Any

import disk


def mark_of(output: str) -> str:
    return f"shares/{hashlib.sha256(output.encode()).hexdigest()}"


def survey(output: str, host: int) -> dict[str, bool]:
    """What an earlier attempt has left. It is this host's own only if it was written under the same number."""
    exists = os.path.isdir(output)
    return {
        "has-files": exists and bool(os.listdir(output)),
        "is-own": exists and disk.read_json(mark_of(output)) == host,
    }


def claim(output: str, host: int) -> None:
    disk.write(mark_of(output), str(host).encode())


def forget(output: str, host: int) -> None:
    """Once the first host has it all, a share could only be taken for the whole."""
    disk.remove(mark_of(output))
    if host > 0:
        disk.remove(output)


def settle_links(order: dict[str, Any]) -> None:
    """A link within the output has to work anywhere, and one into the working folder has to outlast that."""
    output = os.path.realpath(order["output"])
    for _, entry in list(disk.walk(output)):
        if not entry.is_symlink() or not os.path.exists(target := os.path.realpath(entry.path)):
            continue
        draft = f"{entry.path}.{os.urandom(4).hex()}"
        if is_below(target, output) and os.path.isabs(os.readlink(entry.path)):
            os.symlink(os.path.relpath(target, os.path.dirname(entry.path)), draft)
            os.replace(draft, entry.path)
        elif is_below(target, os.path.realpath(order["work"])):
            copy = shutil.copytree if os.path.isdir(target) else shutil.copy2
            copy(target, draft)
            disk.remove(entry.path)
            os.replace(draft, entry.path)


def is_below(path: str, folder: str) -> bool:
    return os.path.commonpath([path, folder]) == folder
