"""Files and locks that outlast a killed process and a loss of power."""

import contextlib
import fcntl
import json
import os
from collections.abc import Iterator
from typing import Any


class Refusal(Exception):
    """What the user is told, in place of a traceback."""


def write(path: str, data: bytes, is_durable: bool = True) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    draft = f"{os.path.dirname(path)}/.{os.urandom(8).hex()}"
    try:
        with open(draft, "wb") as file:
            file.write(data)
            if is_durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        remove(draft)
    if is_durable:
        sync(os.path.dirname(path))


def sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def read_json(path: str) -> Any:
    """None if it is absent or cut short."""
    try:
        with open(path, "rb") as file:
            return json.load(file)
    except (FileNotFoundError, ValueError):
        return None


def names_in(folder: str) -> list[str]:
    """Without the drafts."""
    if not os.path.isdir(folder):
        return []
    return sorted(name for name in os.listdir(folder) if not name.startswith("."))


def remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        os.chmod(path, 0o700)
        for name in os.listdir(path):
            remove(f"{path}/{name}")
        os.rmdir(path)
    elif os.path.lexists(path):
        os.remove(path)


def walk(folder: str, inner: str = "") -> Iterator[tuple[str, "os.DirEntry[str]"]]:
    """All but folders and bytecode, each with its path below `folder`."""
    with os.scandir(f"{folder}/{inner}") as listing:
        entries = list(listing)
    for entry in entries:
        if not entry.is_dir(follow_symlinks=False):
            yield inner + entry.name, entry
        elif entry.name != "__pycache__":
            yield from walk(folder, f"{inner}{entry.name}/")


def lock(path: str) -> int:
    """Waits for the lock, which lasts as long as any copy of the descriptor."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    return descriptor


@contextlib.contextmanager
def locked(path: str) -> Iterator[None]:
    descriptor = lock(path)
    try:
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def is_locked(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
