"""Copies the locked files of a repository on the hub into a bucket or a storage: stage.py PLAN

No file gets its name before it has matched the lock, so two of these can work on one folder.
The last line is a receipt: a digest of the folder as this has left it.
"""

import contextlib
import hashlib
import http.client
import json
import os
import signal
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO, NamedTuple, cast

from bucket import Bucket, BucketError

CHUNK = 1 << 20
MOST_FAILURES = 7
MOST_REDIRECTS = 10
# A draft that nobody has written to for this long was left by a pod that was killed.
ABANDONED_SECONDS = 3600


class StagingError(Exception):
    pass


class Locked(NamedTuple):
    path: str
    kind: str
    digits: str
    size: int

    @staticmethod
    def parse(path: str, line: str) -> "Locked":
        checksum, size = line.split(" ")
        kind, digits = checksum.split(":")
        return Locked(path, kind, digits, int(size))

    def moved(self, change: str) -> StagingError:
        return StagingError(f"the data has moved under the lock: {self.path} {change}")


class Hashes:
    def __init__(self, file: Locked) -> None:
        self.file = file
        self.size = 0
        self.sha256 = hashlib.sha256()
        self.git = hashlib.sha1(f"blob {file.size}\0".encode(), usedforsecurity=False)

    def update(self, chunk: bytes) -> None:
        self.size += len(chunk)
        self.sha256.update(chunk)
        if self.file.kind == "git":
            self.git.update(chunk)

    def absorb(self, content: BinaryIO) -> "Hashes":
        while chunk := content.read(CHUNK):
            self.update(chunk)
        return self

    def match(self) -> bool:
        own = self.git if self.file.kind == "git" else self.sha256
        return self.size == self.file.size and own.hexdigest() == self.file.digits


class NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


def request(url: str, offset: int) -> Any:
    """The token is dropped for good at the first redirect to another origin."""
    headers = {"User-Agent": "mxb"}
    if token := os.environ.get("HF_TOKEN", "").strip():
        headers["Authorization"] = f"Bearer {token}"
    if offset:
        headers["Range"] = f"bytes={offset}-"
    opener = urllib.request.build_opener(NoRedirects)
    for _ in range(MOST_REDIRECTS):
        try:
            return opener.open(urllib.request.Request(url, headers=headers), timeout=60)
        except urllib.error.HTTPError as answer:
            if answer.code not in (301, 302, 303, 307, 308):
                raise
            target = urllib.parse.urljoin(url, answer.headers["Location"])
        if urllib.parse.urlsplit(target).scheme not in ("http", "https"):
            break
        if urllib.parse.urlsplit(target)[:2] != urllib.parse.urlsplit(url)[:2]:
            headers.pop("Authorization", None)
        url = target
    raise StagingError("the hub's redirects lead to no file")


class Download:
    """A file's bytes. It goes on where a connection broke, and holds back the last ones unless all have matched."""

    def __init__(self, source: str, file: Locked) -> None:
        self.url = f"{source}/{urllib.parse.quote(file.path)}"
        self.file = file
        self.hashes = Hashes(file)
        self.answer: Any = None

    def attempt(self, count: int) -> bytes:
        if self.answer is None:
            self.answer = request(self.url, self.hashes.size)
            start = self.hashes.size if self.answer.status == 206 else 0
            if self.answer.length not in (None, self.file.size - start):
                raise self.file.moved("changed")
            while start < self.hashes.size and (passed := self.answer.read(min(CHUNK, self.hashes.size - start))):
                start += len(passed)
        chunk: bytes = self.answer.read(count)
        if not chunk:
            raise ConnectionError("the answer has ended early")
        return chunk

    def read(self, count: int) -> bytes:
        count = min(count, CHUNK, self.file.size - self.hashes.size)
        chunk = b""
        failures = 0
        while count and not chunk:
            try:
                chunk = self.attempt(count)
            except (OSError, http.client.HTTPException) as error:
                self.answer = None
                failures += 1
                status = error.code if isinstance(error, urllib.error.HTTPError) else 500
                if status == 404:
                    raise self.file.moved("removed") from None
                if failures == MOST_FAILURES or (status < 500 and status not in (408, 429)):
                    raise StagingError(f"cannot download {self.file.path} from the hub: {error}") from None
                time.sleep(0.2 * 2**failures)
        self.hashes.update(chunk)
        if self.hashes.size == self.file.size and not self.hashes.match():
            raise self.file.moved("changed")
        return chunk


class InStorage:
    def __init__(self, plan: dict[str, Any]) -> None:
        self.folder: str = plan["folder"]
        self.drafts = os.path.dirname(plan["files"])
        with open(plan["files"], encoding="utf-8") as file:
            self.locked: dict[str, str] = json.load(file)
        for entry in os.scandir(self.drafts):
            with contextlib.suppress(OSError):
                if entry.name.endswith(".staging") and time.time() - entry.stat().st_mtime > ABANDONED_SECONDS:
                    os.remove(entry.path)

    def remove_strays(self) -> None:
        for folder, folders, names in os.walk(self.folder):
            for path in (os.path.join(folder, name) for name in folders + names):
                is_locked = os.path.relpath(path, self.folder) in self.locked
                if os.path.islink(path) or not (is_locked or os.path.isdir(path)):
                    with contextlib.suppress(FileNotFoundError):
                        os.remove(path)

    def stage(self, source: str, file: Locked) -> str:
        path = os.path.join(self.folder, file.path)
        with contextlib.suppress(FileNotFoundError), open(path, "rb") as found:
            if (hashes := Hashes(file).absorb(found)).match():
                return hashes.sha256.hexdigest()
        download = Download(source, file)
        draft = f"{self.drafts}/{uuid.uuid4().hex}.staging"
        try:
            with open(draft, "wb") as output:
                while chunk := download.read(CHUNK):
                    output.write(chunk)
                output.flush()
                os.fsync(output.fileno())
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.replace(draft, path)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.remove(draft)
        return download.hashes.sha256.hexdigest()


class InBucket:
    def __init__(self, plan: dict[str, Any]) -> None:
        self.bucket = Bucket(plan["bucket"], **plan["endpoint"])
        self.prefix: str = plan["folder"] + "/"
        self.locked: dict[str, str] = json.loads(self.bucket.ask("GET", self.url_of(plan["files"]))[1])
        self.found = {item["name"].removeprefix(self.prefix): item for item in self.bucket.list(self.prefix)}

    def url_of(self, name: str) -> str:
        return f"{self.bucket.url}/{urllib.parse.quote(name, safe='')}?alt=media"

    def remove_strays(self) -> None:
        for path in self.found.keys() - self.locked.keys():
            self.bucket.delete(self.prefix + path)

    def holds(self, item: dict[str, str], file: Locked) -> bool:
        """A listing has no SHA-256, so the object is read."""
        url = f"{self.url_of(item['name'])}&generation={item['generation']}"
        with (
            contextlib.suppress(BucketError, OSError, http.client.HTTPException),
            self.bucket.open("GET", url) as found,
        ):
            return Hashes(file).absorb(found).match()
        return False

    def stage(self, source: str, file: Locked) -> str:
        item = self.found.get(file.path)
        if item is None or int(item["size"]) != file.size or not self.holds(item, file):
            item = self.bucket.upload(cast(BinaryIO, Download(source, file)), file.size, self.prefix + file.path)
        return f"{item['crc32c']} {item.get('md5Hash') or ''}"


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: os._exit(128 + signal.SIGTERM))
    plan = json.loads(sys.argv[1])
    pool = ThreadPoolExecutor(8)
    try:
        place = InBucket(plan) if "bucket" in plan else InStorage(plan)
        place.remove_strays()
        files = [Locked.parse(path, line) for path, line in sorted(place.locked.items())]
        receipt = hashlib.sha256()
        for file, checksum in zip(files, pool.map(lambda file: place.stage(plan["source"], file), files), strict=True):
            receipt.update(f"{file.path}\0{checksum}\n".encode())
    except (StagingError, BucketError, OSError, http.client.HTTPException) as error:
        pool.shutdown(cancel_futures=True)
        sys.exit(str(error))
    print(receipt.hexdigest())


if __name__ == "__main__":
    main()
