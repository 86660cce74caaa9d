"""Compiles sources to checked, hash-based bytecode, as compile.py does.

Python takes as long to start as a small wheel takes to compile. So this starts once, and compiles each job in a fork
of itself, which has seen no other job. It has no bytecode of its own, so it imports only what is built in.

The one argument is the file of the job. Each byte of the input says that a job is there, and is answered with a
zero byte and the status of its fork. A job begins with the size and the name of the folder to write in. Then each
module has three lines, with the path that it will have, the file to write and the size of its source, and the source.

Before Python 3.11, every name that the process knows shows in marshal's output. So a new name here changes digests,
and the loop calls only `posix`, which learns none between two jobs.
"""

import _frozen_importlib_external
import _imp
import _warnings
import marshal
import posix
import sys

MAGIC = _frozen_importlib_external.MAGIC_NUMBER
CHECKED_HASH = (0b11).to_bytes(4, "little")


def main() -> None:
    _warnings.filters.insert(0, ("ignore", None, Warning, None, 0))
    while posix.read(0, 1):
        fork = posix.fork()
        if fork != 0:
            posix.write(1, b"\0%d\n" % posix.waitpid(fork, 0)[1])
            continue
        with open(sys.argv[1], "rb") as job:
            posix.chdir(job.read(int(job.readline())))
            while installed := job.readline()[:-1].decode():
                target = job.readline()[:-1]
                source = job.read(int(job.readline()))
                try:
                    code = compile(source, installed, "exec", dont_inherit=True, optimize=0)
                except (SyntaxError, ValueError, RecursionError, MemoryError):
                    # Wheels ship templates and test data that only look like modules.
                    continue
                source_hash = _imp.source_hash(int.from_bytes(MAGIC, "little"), source)
                with open(target, "wb") as output:
                    output.write(MAGIC + CHECKED_HASH + source_hash + marshal.dumps(code))
        posix._exit(0)


main()
