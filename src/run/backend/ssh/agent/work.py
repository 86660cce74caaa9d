"""A project's working folder on this host. Before each start it gets the files of that attempt, and no others."""

import json
import os
import time
from typing import Any

import disk
import stock

Entries = dict[str, dict[str, Any]]
# These are large, and only read.
LINKED = "inputs/"
PROJECT = "project/"
MOST_LEFT = 100


def blob_of(entry: dict[str, Any]) -> tuple[str, int]:
    content = entry["file"]["content"]
    return content["digest"].removeprefix("sha256:"), content["size"]


def last_tree(project: str) -> str | None:
    digest: str | None = disk.read_json(f"last-trees/{project}")
    return digest if digest and disk.read_json(f"trees/{digest}") is not None else None


def add_tree(project: str, digest: str, base: str | None, changed: Entries, removed: list[str]) -> list[str]:
    """Returns the blobs that it lacks."""
    entries: Entries = disk.read_json(f"trees/{base}") if base else {}
    for path in removed:
        del entries[path]
    entries.update(changed)
    disk.write(f"trees/{digest}", json.dumps(entries).encode(), is_durable=False)
    disk.write(f"last-trees/{project}", json.dumps(digest).encode(), is_durable=False)
    blobs = {blob_of(entry) for entry in entries.values() if "file" in entry}
    return [blob for blob, size in blobs if not stock.has_blob(blob, size)]


def stamp(path: str, found: os.stat_result) -> list[int]:
    """A change time also moves when another link to the file is made."""
    return [found.st_size, found.st_mtime_ns, 0 if path.startswith(LINKED) else found.st_ctime_ns]


def forget_bytecode(path: str) -> None:
    """Python trusts bytecode whose source has the same size and the same second."""
    folder, name = os.path.split(path)
    if name.endswith(".py"):
        for compiled in disk.names_in(f"{folder}/__pycache__"):
            if compiled.startswith(name.removesuffix("py")):
                os.remove(f"{folder}/__pycache__/{compiled}")


def remove_empty(folder: str) -> None:
    """Python would take an empty folder for a package."""
    for entry in list(os.scandir(folder)):
        if entry.is_dir(follow_symlinks=False) and entry.name != "__pycache__":
            remove_empty(entry.path)
            if set(os.listdir(entry.path)) <= {"__pycache__"}:
                disk.remove(entry.path)


def place(entry: dict[str, Any], target: str, may_link: bool) -> None:
    os.makedirs(os.path.dirname(target), exist_ok=True)
    if "symlink" in entry:
        os.symlink(entry["symlink"], target)
        return
    digest, size = blob_of(entry)
    if not stock.has_blob(digest, size):
        raise disk.Refusal(f"what it was sent for {target} has changed; the next `mxb apply` sends it again")
    is_executable = entry["file"]["executable"]
    if may_link and not is_executable:
        os.link(f"blobs/{digest}", target)
        return
    with open(f"blobs/{digest}", "rb") as source, open(target, "xb") as file:
        while data := source.read(1 << 20):
            file.write(data)
    os.chmod(target, 0o755 if is_executable else 0o644)


def update(folder: str, tree: str, environment: str) -> None:
    """What an earlier run has written here is moved to `left/`."""
    files = f"{folder}/files"
    os.makedirs(files, exist_ok=True)
    wanted: Entries = disk.read_json(f"trees/{tree}")
    placed: dict[str, Any] = disk.read_json(f"{folder}/placed") or {}
    left = f"left/{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
    current = {}
    for path, entry in disk.walk(files):
        noted = placed.get(path)
        is_as_placed = noted is not None and noted[1] == stamp(path, entry.stat(follow_symlinks=False))
        if noted is not None and is_as_placed and noted[0] == wanted.get(path):
            current[path] = noted
            continue
        os.chmod(os.path.dirname(entry.path), 0o755)
        forget_bytecode(entry.path)
        if is_as_placed:
            os.remove(entry.path)
        else:
            os.makedirs(os.path.dirname(f"{left}/{path}"), exist_ok=True)
            os.rename(entry.path, f"{left}/{path}")
    remove_empty(files)
    # Symlinks come last, so that nothing is written through one.
    for path in sorted(wanted.keys() - current.keys(), key=lambda path: ("symlink" in wanted[path], -len(path))):
        forget_bytecode(f"{files}/{path}")
        place(wanted[path], f"{files}/{path}", path.startswith(LINKED))
        current[path] = [wanted[path], stamp(path, os.lstat(f"{files}/{path}"))]
    disk.write(f"{folder}/placed", json.dumps(current).encode(), is_durable=False)
    disk.remove(f"{folder}/python")
    os.symlink(f"{environment}/python", f"{folder}/python")


def changed_input(folder: str) -> str | None:
    for path, noted in (disk.read_json(f"{folder}/placed") or {}).items():
        full = f"{folder}/files/{path}"
        if path.startswith(LINKED) and (not os.path.lexists(full) or stamp(path, os.lstat(full)) != noted[1]):
            return str(path)
    return None


def left_in_project(folder: str) -> list[str]:
    """What a run has made or changed beside its code. Those nearest to the top come first."""
    placed = disk.read_json(f"{folder}/placed") or {}
    left = []
    for path, entry in disk.walk(f"{folder}/files"):
        is_as_placed = path in placed and placed[path][1] == stamp(path, entry.stat(follow_symlinks=False))
        if path.startswith(PROJECT) and not is_as_placed and path.isprintable():
            left.append(path.removeprefix(PROJECT))
    return sorted(left, key=lambda path: path.count("/"))[:MOST_LEFT]
