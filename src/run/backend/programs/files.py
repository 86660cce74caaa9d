"""The files below the working folder, as mxb asks for them. The statuses are HTTP's."""

import contextlib
import hashlib
import json
import os
import stat
import time
from collections.abc import Iterator
from typing import Any

# Kubernetes' API server has other statuses for its own troubles.
DONE, BUSY, TAKEN, ABSENT, FAILED = 200, 202, 409, 410, 422
# A file that has changed this lately could change again within one tick of its clock.
SETTLING_NS = 2_000_000_000
Query = dict[str, str]


def walk(path: str) -> Iterator[tuple[str, os.stat_result]]:
    """No symlink is followed."""
    found = os.lstat(path)
    if stat.S_ISDIR(found.st_mode):
        for name in os.listdir(path):
            yield from walk(f"{path}/{name}")
    else:
        yield path, found


def sha256(path: str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while piece := file.read(1 << 20):
            digest.update(piece)
    return digest.hexdigest()


def listing(path: str, _: Query, __: bytes) -> bytes:
    """As mxb's own listing of a folder. Only a file whose size or times have changed is read."""
    # It is slow to import, and most connections to a host list nothing.
    from concurrent.futures import ThreadPoolExecutor

    stamps_path = "/".join(path.split("/")[:3]) + ".stamps"
    stamps: dict[str, list[Any]] = {}
    with contextlib.suppress(OSError, ValueError), open(stamps_path) as file:
        stamps = json.load(file)
    before = dict(stamps)

    def describe(own: str, found: os.stat_result) -> dict[str, Any]:
        if stat.S_ISLNK(found.st_mode):
            return {"symlink": os.readlink(own)}
        stamp = [found.st_size, found.st_mtime_ns, found.st_ctime_ns]
        is_settled = time.time_ns() - found.st_ctime_ns > SETTLING_NS
        digest = before[own][3] if before.get(own, [])[:3] == stamp else sha256(own)
        if is_settled:
            stamps[own] = [*stamp, digest]
        content = {"digest": f"sha256:{digest}", "size": found.st_size}
        return {"file": {"content": content, "executable": bool(found.st_mode & stat.S_IXUSR)}}

    files = {own: found for own, found in walk(path) if stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode)}
    with ThreadPoolExecutor(8) as pool:
        described = pool.map(describe, files.keys(), files.values())
        entries = {own[len(path) + 1 :]: entry for own, entry in zip(files, described, strict=True)}
    if stamps != before:
        with contextlib.suppress(OSError):
            write(
                stamps_path, {"draft": os.urandom(16).hex(), "offset": "0", "mode": "644"}, json.dumps(stamps).encode()
            )
    return json.dumps({"entries": entries}).encode()


def size(path: str, _: Query, __: bytes) -> bytes:
    return str(sum(found.st_size for _, found in walk(path) if stat.S_ISREG(found.st_mode))).encode()


def children(path: str, _: Query, __: bytes) -> bytes:
    return json.dumps(os.listdir(path)).encode()


def read(path: str, query: Query, _: bytes) -> bytes:
    with open(path, "rb") as file:
        file.seek(int(query.get("offset", 0)))
        return file.read(int(query.get("length", -1)))


def write(path: str, query: Query, body: bytes) -> bytes:
    """Adds to a draft. The last piece has the `mode`, and gives the file its name."""
    draft = f"{path.split('/')[0]}/.drafts/{query['draft']}"
    os.makedirs(os.path.dirname(draft), exist_ok=True)
    with open(draft, "wb" if query["offset"] == "0" else "r+b") as file:
        file.seek(int(query["offset"]))
        file.write(body)
    if "mode" in query:
        os.chmod(draft, int(query["mode"], 8))
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.replace(draft, path)
    return b""


def create(path: str, _: Query, body: bytes) -> bytes:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "xb") as file:
        file.write(body)
    return b""


def link(path: str, query: Query, body: bytes) -> bytes:
    remove(path, query, body)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    os.symlink(body, path)
    return b""


def folder(path: str, _: Query, __: bytes) -> bytes:
    os.makedirs(path, exist_ok=True)
    return b""


def remove(path: str, _: Query, __: bytes) -> bytes:
    import shutil

    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.remove(path)
    return b""


READS = {operation.__name__: operation for operation in (listing, size, children, read)}
WRITES = {operation.__name__: operation for operation in (write, create, link, folder, remove)}


def perform(operation: str, query: Query, body: bytes) -> tuple[int, bytes]:
    path = query["path"]
    if {"", ".", ".."} & set(path.split("/")):
        return FAILED, b"that is no path in the storage"
    try:
        if operation in READS and not os.path.lexists(path):
            return ABSENT, b""
        return DONE, (READS | WRITES)[operation](path, query, body)
    except OSError as error:
        is_taken = operation == "create" and isinstance(error, FileExistsError)
        return TAKEN if is_taken else FAILED, str(error).encode(errors="replace")
