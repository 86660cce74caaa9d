"""Runs a command, and keeps the steps that the first host prints, since a log does not last: keep.py PLAN COMMAND...

Only numbers and their names are kept. They go to numbered files, of which the last is written anew as it grows.
Whatever becomes of those, the command goes on, and all that it prints is passed on.
"""

from __future__ import annotations

import http.client
import io
import json
import os
import re
import select
import signal
import sys
import threading
import time
from collections import deque
from typing import Any

from bucket import Bucket, BucketError
from child import STOPPED, run

# A bucket takes one write to a name each second.
PAUSE_SECONDS = 2
# How long the chips are held for the last write.
LAST_WRITE_SECONDS = 30
# A pod that prints nothing still says this often that it holds its chips.
HEARTBEAT_SECONDS = 60
FILE_BYTES = 128 << 10
LONGEST_LINE = 64 << 10
LEFTOVERS = (
    "mxb: it was cut off and has left files in its output folder. The next `mxb apply` starts it in an empty one; "
    "set `resume = true` if it can go on from them."
)
FIELD = re.compile(r"\s*([A-Za-z][\w/ .@%()+-]{0,59}):\s*([^\x00-\x20]+)", re.ASCII)
TOKEN = re.compile(r"[A-Za-z0-9]{20}")


def number(text: str) -> str | None:
    try:
        return repr(float(text))
    except ValueError:
        return None


class Reader:
    """Makes events of lines. `kept_steps.rs` reads them."""

    def __init__(self, plan: dict[str, Any]) -> None:
        self.plan = plan
        self.step = re.compile(re.escape(plan["step"]) + r"\s*([0-9]{1,19})\s*(?:,(.*))?$")
        self.secrets = [os.environ.get(name, "") for name in plan["secrets"]]
        self.words = {word for secret in self.secrets for word in re.findall(r"\w{6,}", secret)}

    def may_be_secret(self, name: str) -> bool:
        is_part = len(name) >= 6 and any(name in secret for secret in self.secrets)
        holds_one = any(len(secret) >= 6 and secret.strip() in name for secret in self.secrets)
        return is_part or holds_one or any(word in name for word in self.words) or bool(TOKEN.search(name))

    def event(self, line: str) -> object:
        if step := self.step.search(line):
            parts = [f"{self.plan['step']} {step[1]}"]
            for part in (step[2] or "").split(","):
                field = FIELD.match(part)
                if field and (value := number(field[2])) and not self.may_be_secret(field[1]):
                    parts.append(f"{field[1]}: {value}")
            return {"step": ", ".join(parts)}
        if "loss=" in line and (found := re.search(self.plan["eval"], line)) and (loss := number(found[2])):
            return {"eval": [int(found[1][:19]), loss]}
        if self.plan["start"][0] in line and line.endswith(self.plan["start"][1]):
            return "start"
        for position, marker in enumerate(self.plan["markers"]):
            if line.endswith(marker):
                return {"stage": [position, time.time_ns() // 1_000_000]}
        return None


class Files:
    def __init__(self, plan: dict[str, Any]) -> None:
        self.folder = plan["folder"]
        self.bucket = Bucket(plan["bucket"], **plan["endpoint"]) if plan["bucket"] else None
        self.stem = f"{time.time_ns() // 1_000_000:015}.{plan['workload']}"
        self.waiting: deque[bytes] = deque()
        self.number = 0
        self.content = bytearray()
        self.is_saved = False
        self.has_warned = False
        self.written = time.monotonic()

    def follows_another_pod(self, workload: str) -> bool:
        if self.bucket:
            names = [item["name"] for item in self.bucket.list(f"{self.folder}/")]
        else:
            names = os.listdir(self.folder)
        return any(f".{workload}." in name for name in names)

    def add(self, event: object) -> None:
        self.waiting.append(json.dumps(event).encode() + b"\n")

    def write(self) -> None:
        path = f"{self.folder}/{self.stem}.{self.number:06}.jsonl"
        self.written = time.monotonic()
        content = json.dumps({"time": time.time_ns() // 1_000_000}).encode() + b"\n" + self.content
        if self.bucket:
            self.bucket.upload(io.BytesIO(content), len(content), path)
            return
        with open(path + ".part", "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(path + ".part", path)

    def save(self) -> None:
        if time.monotonic() - self.written >= HEARTBEAT_SECONDS:
            self.is_saved = False
        while self.waiting or not self.is_saved:
            if self.is_saved and len(self.content) >= FILE_BYTES:
                self.number += 1
                self.content = bytearray()
            while self.waiting and len(self.content) < FILE_BYTES:
                self.content += self.waiting.popleft()
            self.is_saved = False
            self.write()
            self.is_saved = True
            if len(self.content) < FILE_BYTES:
                return

    def save_until(self, has_ended: threading.Event) -> None:
        is_last = False
        while not is_last:
            is_last = has_ended.wait(PAUSE_SECONDS)
            try:
                self.save()
            except (BucketError, OSError, ValueError, http.client.HTTPException) as error:
                if not self.has_warned:
                    print(f"mxb: the pod cannot keep its steps, and will try again: {error}", file=sys.stderr)
                self.has_warned = True


def pass_on(pipe: int, reader: Reader, files: Files, has_ended: threading.Event) -> None:
    """It does not wait for the pipe's end, which a process that the command has left may hold open."""
    rest = b""
    is_last = False
    while not is_last:
        is_last = has_ended.is_set()
        is_ready = select.select([pipe], [], [], 0 if is_last else 0.05)[0]
        piece = os.read(pipe, 1 << 20) if is_ready else b""
        unwritten = memoryview(piece)
        while unwritten:
            unwritten = unwritten[os.write(1, unwritten) :]
        lines = (rest + piece).replace(b"\r", b"\n").split(b"\n")
        rest = b"" if is_last else lines.pop()[-LONGEST_LINE:]
        for line in lines:
            if event := reader.event(line.decode(errors="replace")):
                files.add(event)


def finds_leftovers(plan: dict[str, Any], files: Files) -> bool:
    """Whether a command that expects an empty output folder would find what an evicted pod has written there."""
    output = os.environ.get("MXB_OUTPUT_DIR", "")
    is_used = plan["needs-empty-output"] and os.path.isdir(output) and bool(os.listdir(output))
    return is_used and files.follows_another_pod(plan["workload"])


def main() -> int:
    signal.signal(signal.SIGTERM, lambda *_: os._exit(STOPPED))
    plan = json.loads(sys.argv[1])
    # Every host prints each step.
    if any(int(os.environ.get(name) or 0) for name in ("MXB_SLICE", "MXB_INDEX")):
        return run(sys.argv[2:])
    files = Files(plan)
    if finds_leftovers(plan, files):
        print(LEFTOVERS, file=sys.stderr)
        return 1
    pipe, output = os.pipe()
    command_has_ended = threading.Event()
    log_has_ended = threading.Event()
    reading = threading.Thread(target=pass_on, args=(pipe, Reader(plan), files, command_has_ended), daemon=True)
    saving = threading.Thread(target=files.save_until, args=(log_has_ended,), daemon=True)
    reading.start()
    saving.start()
    code = run(sys.argv[2:], output)
    command_has_ended.set()
    reading.join()
    files.add("end" if code == 0 else "stop")
    log_has_ended.set()
    saving.join(LAST_WRITE_SECONDS)
    return code


if __name__ == "__main__":
    sys.exit(main())
