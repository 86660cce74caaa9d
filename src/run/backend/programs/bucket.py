"""The objects of a Cloud Storage bucket, for a program in a pod. It needs only Python 3.10."""

import base64
import hashlib
import http.client
import json
import os
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, TypeVar

PIECE = 16 << 20
TRIES = 7
TOKEN_URL = "http://metadata.google.internal/computeMetadata/v1/instance/service-accounts/default/token"
Result = TypeVar("Result")


class BucketError(Exception):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


def retry(attempt: Callable[[], Result]) -> Result:
    failures = 0
    while True:
        try:
            return attempt()
        except (BucketError, OSError, http.client.HTTPException) as error:
            failures += 1
            is_final = isinstance(error, BucketError) and error.status < 500 and error.status not in (408, 429)
            if is_final or failures == TRIES:
                raise
            time.sleep(0.2 * 2**failures)


def is_on_google_cloud() -> bool:
    try:
        with open("/sys/class/dmi/id/product_name") as name:
            return name.read().startswith("Google")
    except OSError:
        return False


class Bucket:
    def __init__(self, name: str, url: str, is_anonymous: bool) -> None:
        self.name = name
        self.url = f"{url}b/{name}/o"
        self.is_anonymous = is_anonymous
        self.token = os.environ.get("CLOUDSDK_AUTH_ACCESS_TOKEN", "").strip()
        self.expiry = float("inf") if self.token else 0.0

    def authorization(self) -> dict[str, str]:
        if self.is_anonymous:
            return {}
        if time.time() > self.expiry:
            if not is_on_google_cloud():
                raise BucketError("this pod is not on Google Cloud, and has no secret CLOUDSDK_AUTH_ACCESS_TOKEN")
            request = urllib.request.Request(TOKEN_URL, headers={"Metadata-Flavor": "Google"})
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=20) as answer:
                granted = json.load(answer)
            self.token = granted["access_token"]
            self.expiry = time.time() + granted["expires_in"] / 2
        return {"Authorization": f"Bearer {self.token}"}

    def open(self, method: str, url: str, body: bytes | None = None, headers: dict[str, str] | None = None) -> Any:
        request = urllib.request.Request(url, body, {**self.authorization(), **(headers or {})}, method=method)
        try:
            return urllib.request.urlopen(request, timeout=120)
        except urllib.error.HTTPError as refusal:
            # This asks for the next piece of an upload.
            if refusal.code == 308:
                return refusal
            said = " ".join(refusal.read().decode(errors="replace").split())[:500]
            raise BucketError(f"gs://{self.name} answered {refusal.code}: {said}", refusal.code) from None

    def ask(
        self, method: str, url: str, body: bytes | None = None, headers: dict[str, str] | None = None
    ) -> tuple[Any, bytes]:
        def attempt() -> tuple[Any, bytes]:
            with self.open(method, url, body, headers) as answer:
                return answer, answer.read()

        return retry(attempt)

    def list(self, prefix: str) -> Iterator[dict[str, str]]:
        """The objects whose names start with `prefix`, but for those that only stand for folders."""
        query = {"prefix": prefix, "fields": "nextPageToken,items(name,size,crc32c,md5Hash,generation)"}
        while True:
            page = json.loads(self.ask("GET", f"{self.url}?{urllib.parse.urlencode(query)}")[1])
            yield from (item for item in page.get("items", []) if not item["name"].endswith(("/", "_$folder$")))
            if not page.get("nextPageToken"):
                return
            query["pageToken"] = page["nextPageToken"]

    def download(self, item: dict[str, str], path: str) -> None:
        """Writes an object of a listing to a file."""
        url = f"{self.url}/{urllib.parse.quote(item['name'], safe='')}?alt=media&generation={item['generation']}"

        def attempt() -> None:
            md5 = hashlib.md5(usedforsecurity=False)
            with self.open("GET", url, headers={"Accept-Encoding": "gzip"}) as answer, open(path, "wb") as file:
                while piece := answer.read(1 << 20):
                    md5.update(piece)
                    file.write(piece)
                size = file.tell()
            checksum = base64.b64encode(md5.digest()).decode()
            if size != int(item["size"]) or checksum != (item.get("md5Hash") or checksum):
                raise OSError(f"gs://{self.name}/{item['name']} has arrived damaged")

        os.makedirs(os.path.dirname(path), exist_ok=True)
        retry(attempt)

    def begin_upload(self, name: str) -> str:
        """The address for an object's bytes. Nothing appears in the bucket until they have all been sent."""
        parts = urllib.parse.urlsplit(self.url)
        query = urllib.parse.urlencode({"uploadType": "resumable", "name": name})
        url = f"{parts.scheme}://{parts.netloc}/upload{parts.path}?{query}"
        answer, _ = self.ask("POST", url, json.dumps({"name": name}).encode(), {"Content-Type": "application/json"})
        return urllib.parse.urljoin(url, str(answer.headers["Location"]))

    def upload(self, content: BinaryIO, size: int, name: str) -> dict[str, str]:
        """Reads `content` once. An object that has arrived damaged is deleted."""
        session = self.begin_upload(name)
        md5 = hashlib.md5(usedforsecurity=False)
        sent = 0
        piece = b""
        while True:
            while missing := min(PIECE, size - sent) - len(piece):
                more = content.read(missing)
                if not more:
                    raise BucketError(f"what was to become gs://{self.name}/{name} has ended early")
                md5.update(more)
                piece += more
            extent = f"{sent}-{sent + len(piece) - 1}" if piece else "*"
            headers = {"Content-Range": f"bytes {extent}/{size}", "Content-Type": "application/octet-stream"}
            answer, body = self.ask("PUT", session, piece, headers)
            if answer.status != 308:
                break
            kept = int(answer.headers["Range"].rsplit("-", 1)[1]) + 1 if answer.headers["Range"] else 0
            if kept <= sent:
                raise BucketError(f"the upload of gs://{self.name}/{name} makes no progress")
            piece = piece[kept - sent :]
            sent = kept
        item: dict[str, str] = json.loads(body)
        checksum = base64.b64encode(md5.digest()).decode()
        if checksum != (item.get("md5Hash") or checksum):
            self.delete(name)
            raise BucketError(f"gs://{self.name}/{name} has arrived damaged")
        return item

    def delete(self, name: str) -> None:
        try:
            self.ask("DELETE", f"{self.url}/{urllib.parse.quote(name, safe='')}")
        except BucketError as error:
            if error.status != 404:
                raise
