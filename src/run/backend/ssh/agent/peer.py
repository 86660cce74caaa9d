"""The connection between the first host's keeper and one of the others. Messages are lines of JSON."""

import contextlib
import json
import queue
import socket
import threading
import time
from typing import Any

Message = dict[str, Any]
Inbox = queue.Queue[tuple[int, Message]]
MOST_WAITING = 64


class Peer:
    """What it receives goes to `inbox` with the number `host`, and last of all the message `lost`."""

    def __init__(self, connection: socket.socket, host: int, inbox: Inbox, silence: float) -> None:
        connection.settimeout(silence)
        self.connection = connection
        self.sending = threading.Lock()
        threading.Thread(target=self.listen, args=(host, inbox), daemon=True).start()
        threading.Thread(target=self.beat, args=(silence / 6,), daemon=True).start()

    def listen(self, host: int, inbox: Inbox) -> None:
        with contextlib.suppress(OSError, ValueError), self.connection.makefile("rb") as lines:
            for line in lines:
                if line.strip():
                    inbox.put((host, json.loads(line)))
        inbox.put((host, {"is": "lost"}))

    def beat(self, pause: float) -> None:
        while True:
            time.sleep(pause)
            self.write(b"\n")

    def write(self, data: bytes) -> None:
        with self.sending:
            try:
                self.connection.sendall(data)
            except OSError:
                self.close()

    def send(self, kind: str, **fields: Any) -> None:
        self.write(json.dumps({"is": kind, **fields}).encode() + b"\n")

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)


def receive(inbox: Inbox, seconds: float) -> tuple[int, Message]:
    try:
        return inbox.get(timeout=seconds)
    except queue.Empty:
        return -1, {"is": "nothing"}
