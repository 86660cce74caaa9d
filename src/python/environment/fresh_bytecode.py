"""Has Python hold bytecode against its source's change time, to the nanosecond.

Python otherwise trusts bytecode whose source has the same size and the same second, and an edit can keep both.
"""

import os
from importlib.machinery import SourceFileLoader


def path_stats(self: SourceFileLoader, path: str) -> dict[str, int]:
    stat = os.stat(path)
    # Python compares the low 32 bits, and a file system may keep only whole seconds.
    return {"mtime": stat.st_ctime_ns % 0xFFFFFFFB, "size": stat.st_size}


SourceFileLoader.path_stats = path_stats  # type: ignore[method-assign]
