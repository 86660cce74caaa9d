"""Serves a storage's files to one mxb, through the API server's proxy: serve.py ROOT PORT TOKEN_SHA256 IDLE_SECONDS

A request is `POST /OPERATION?id=…&path=…`. One that takes long is answered with 202, and asked again with the same id.
"""

import hashlib
import hmac
import os
import signal
import sys
import threading
import time
import urllib.parse
from concurrent.futures import Future, ThreadPoolExecutor, wait
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from files import BUSY, perform


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, port: int, token_digest: str) -> None:
        super().__init__(("", port), Handler)
        self.token_digest = token_digest
        self.workers = ThreadPoolExecutor(32)
        self.tasks: dict[str, Future[tuple[int, bytes]]] = {}
        self.last_request = time.monotonic()


class Handler(BaseHTTPRequestHandler):
    server: Server

    def do_POST(self) -> None:
        token = self.headers.get("X-Mxb-Token", "").encode()
        if not hmac.compare_digest(hashlib.sha256(token).hexdigest(), self.server.token_digest):
            self.send_error(401)
            return
        self.server.last_request = time.monotonic()
        operation, _, parameters = self.path.lstrip("/").partition("?")
        query = dict(urllib.parse.parse_qsl(parameters))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        tasks = self.server.tasks
        if query["id"] not in tasks:
            tasks[query["id"]] = self.server.workers.submit(perform, operation, query, body)
        is_done = wait([tasks[query["id"]]], timeout=10).done
        status, answer = tasks.pop(query["id"]).result() if is_done else (BUSY, b"")
        self.server.last_request = time.monotonic()
        self.send_response(status)
        self.send_header("Content-Type", "application/octet-stream")
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_: Any, **__: Any) -> None:
        pass


def main() -> None:
    root, port, token_digest, idle_seconds = sys.argv[1:]
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    os.chdir(root)
    server = Server(int(port), token_digest)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    while time.monotonic() - server.last_request < int(idle_seconds):
        time.sleep(1)


if __name__ == "__main__":
    main()
