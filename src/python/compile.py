"""Compiles modules to checked, hash-based bytecode, which holds no time and no local path.

The one argument is a JSON file: a zip to read from (or null, for files on disk), and for each module
its origin, the path that it will have, and the file to write.
"""

import importlib.util
import json
import marshal
import os
import sys
import warnings
import zipfile
from pathlib import Path

CHECKED_HASH = (0b11).to_bytes(4, "little")


def main() -> None:
    warnings.simplefilter("ignore")
    job = json.loads(Path(sys.argv[1]).read_bytes())
    archive = zipfile.ZipFile(job["archive"]) if job["archive"] else None
    names = {os.path.normpath(name): name for name in archive.namelist()} if archive else {}
    for origin, installed, target in job["modules"]:
        source = archive.read(names[origin]) if archive else Path(origin).read_bytes()
        try:
            code = compile(source, installed, "exec", dont_inherit=True, optimize=0)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            # Wheels ship templates and test data that only look like modules.
            continue
        header = importlib.util.MAGIC_NUMBER + CHECKED_HASH + importlib.util.source_hash(source)
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        Path(target).write_bytes(header + marshal.dumps(code))


main()
