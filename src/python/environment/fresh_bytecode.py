"""Has Python and pytest hold bytecode against its source's inode and change time.

They otherwise trust bytecode whose source has the same size and the same second, and an edit can keep both.
"""

import os
import sys
from importlib.machinery import SourceFileLoader


def stamp_of(stat: os.stat_result) -> int:
    """Moving a folder or a symlink puts another file at a path, and leaves its change time alone."""
    # Python compares only 32 bits, and a file system may keep only whole seconds.
    return (stat.st_ino << 64 | stat.st_ctime_ns) % 0xFFFFFFFB


def is_stamped(source: str, bytecode: str) -> bool:
    """Whether a note beside the bytecode has the source's stamp. If not, one is left for the next bytecode."""
    note = f"{bytecode}.stamp"
    stamp = str(stamp_of(os.stat(source)))
    try:
        if os.path.exists(note):
            with open(note) as file:
                if file.read() == stamp:
                    return True
        if not sys.dont_write_bytecode:
            if os.path.exists(bytecode):
                os.remove(bytecode)
            with open(note, "w") as file:
                file.write(stamp)
    except OSError:
        # The folder is read-only, or another process is doing the same.
        pass
    return False


def guard_pytest() -> None:
    """pytest keeps bytecode of its own for the files that it rewrites, and hashes their sources only from 9.2 on."""
    rewrite = sys.modules.get("_pytest.assertion.rewrite")
    read = getattr(rewrite, "_read_pyc", None)
    if read is None or read.__module__ == __name__:
        return

    def read_if_current(source: str, bytecode: str, *others: object, **named: object) -> object:
        if is_stamped(source, bytecode):
            return read(source, bytecode, *others, **named)
        return None

    vars(rewrite)["_read_pyc"] = read_if_current


def path_stats(self: SourceFileLoader, path: str) -> dict[str, int]:
    # pytest imports many modules between its rewriter and the first test.
    guard_pytest()
    stat = os.stat(path)
    return {"mtime": stamp_of(stat), "size": stat.st_size}


SourceFileLoader.path_stats = path_stats  # type: ignore[method-assign]
