"""Has Python and pytest hold bytecode against its source's change time.

They otherwise trust bytecode whose source has the same size and the same second, and an edit can keep both.
"""

import os
import sys
from importlib.machinery import SourceFileLoader

# The longest that pytest is taken to need from reading a source to writing its bytecode.
COMPILING_SECONDS = 2


def guard_pytest() -> None:
    """pytest keeps bytecode of its own for the files that it rewrites, and hashes their sources only from 9.2 on."""
    rewrite = sys.modules.get("_pytest.assertion.rewrite")
    read = getattr(rewrite, "_read_pyc", None)
    if read is None or read.__module__ == __name__:
        return

    def read_if_current(source: str, bytecode: str, *others: object, **named: object) -> object:
        if os.path.exists(bytecode) and os.stat(source).st_ctime + COMPILING_SECONDS < os.stat(bytecode).st_mtime:
            return read(source, bytecode, *others, **named)
        return None

    vars(rewrite)["_read_pyc"] = read_if_current


def path_stats(self: SourceFileLoader, path: str) -> dict[str, int]:
    # pytest imports many modules between its rewriter and the first test.
    guard_pytest()
    stat = os.stat(path)
    # Python compares the low 32 bits, and a file system may keep only whole seconds.
    return {"mtime": stat.st_ctime_ns % 0xFFFFFFFB, "size": stat.st_size}


SourceFileLoader.path_stats = path_stats  # type: ignore[method-assign]
