"""The first process of a pod, or of a run on a host, that cannot mount a bucket: carry.py PLAN COMMAND...

It downloads folders, runs the command, and uploads the output folder however that has ended.
"""

import http.client
import json
import os
import signal
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from bucket import Bucket, BucketError
from child import STOPPED, run


def stamp(path: str) -> tuple[int, int, int]:
    found = os.stat(path)
    return found.st_size, found.st_mtime_ns, found.st_ctime_ns


def files_in(folder: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    """A bucket has no symlinks, so each counts as what it leads to."""
    real = os.path.realpath(folder)
    if real in above:
        return
    for entry in os.scandir(folder):
        if entry.is_dir():
            yield from files_in(entry.path, (*above, real))
        elif entry.is_file():
            yield entry.path


class Folder:
    def __init__(self, endpoint: dict[str, Any], place: dict[str, str]) -> None:
        self.bucket = Bucket(place["bucket"], **endpoint)
        self.prefix = place["prefix"] + "/"
        self.at = place["at"]
        self.downloaded: dict[str, tuple[int, int, int]] = {}

    def name_of(self, path: str) -> str:
        return self.prefix + os.path.relpath(path, self.at)

    def download(self) -> None:
        def one(item: dict[str, str]) -> None:
            parts = item["name"].removeprefix(self.prefix).split("/")
            if {"", ".", ".."} & set(parts):
                raise BucketError(f"the object {item['name']} cannot be a file")
            path = os.path.join(self.at, *parts)
            self.bucket.download(item, path)
            self.downloaded[path] = stamp(path)

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(one, self.bucket.list(self.prefix)))

    def upload(self) -> None:
        def one(path: str) -> None:
            if self.downloaded.get(path) != stamp(path):
                with open(path, "rb") as file:
                    self.bucket.upload(file, os.path.getsize(path), self.name_of(path))

        paths = sorted(files_in(self.at))
        # Orbax's marks say that a checkpoint is whole, and the pod may be killed in the middle of this.
        marks = {path for path in paths if os.path.basename(path) in ("commit_success.txt", "manifest.ocdbt")}
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(one, [path for path in paths if path not in marks]))
            list(pool.map(one, marks))
            list(pool.map(self.bucket.delete, map(self.name_of, self.downloaded.keys() - set(paths))))


def main() -> int:
    signal.signal(signal.SIGTERM, lambda *_: os._exit(STOPPED))
    plan = json.loads(sys.argv[1])
    code = 0
    work = "prepare its folders"
    try:
        output = Folder(plan["endpoint"], plan["output"]) if plan["output"] else None
        if output:
            # A right that is missing has to show before the work, and not after it.
            output.bucket.begin_upload(output.prefix + "probe")
        if output and plan["downloads-output"]:
            output.download()
        for place in plan["reads"]:
            Folder(plan["endpoint"], place).download()
        code = run(sys.argv[2:])
        work = "upload its output"
        if output:
            output.upload()
    except (BucketError, OSError, http.client.HTTPException) as error:
        print(f"mxb: the run cannot {work}: {error}", file=sys.stderr)
        return code or 1
    return code


if __name__ == "__main__":
    sys.exit(main())
