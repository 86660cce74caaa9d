"""What only the first host's keeper does: it has the hosts start and stop together, and keeps the attempt's state."""

import binascii
import contextlib
import hmac
import json
import os
import socket
import threading
import time
from collections.abc import Iterable
from typing import Any

import disk
import files
import peer

# What a shell reports after SIGTERM, and so what a time-out counts as.
TERMINATED = 143
LOST = "was shut down, or could no longer be reached"


class End(Exception):
    def __init__(self, phase: str, cause: str = "", host: int | None = None, code: int | None = None) -> None:
        self.fields = {"phase": phase, "cause": cause, "host": host, "code": code}


def save_state(folder: str, state: dict[str, Any]) -> None:
    """The first file holds room for the last state on a full disk."""
    try:
        disk.write(f"{folder}/state", json.dumps(state).encode())
    except OSError:
        if state["ended"] is not None:
            with open(f"{folder}/spare", "r+b") as file:
                file.write(json.dumps(state).encode())
                file.truncate()
            os.replace(f"{folder}/spare", f"{folder}/state")


class Leader:
    def __init__(self, order: dict[str, Any], folder: str, state: dict[str, Any], own: socket.socket) -> None:
        self.order = order
        self.folder = folder
        self.state = state
        self.hosts = range(order["hosts"])
        self.inbox = peer.Inbox(peer.MOST_WAITING)
        self.peers = {0: peer.Peer(own, 0, self.inbox, order["silence"])}
        self.lost: set[int] = set()

    def note(self, **fields: Any) -> None:
        if any(self.state[name] != value for name, value in fields.items()):
            self.state.update(fields)
            save_state(self.folder, self.state)

    def admit(self, connection: socket.socket) -> None:
        """A host says its number and the token, which it has had over SSH."""
        with contextlib.suppress(OSError, ValueError):
            connection.settimeout(10)
            with connection.makefile("rb", buffering=0) as lines:
                token, number = lines.readline(100).split()
            host = int(number)
            if (
                hmac.compare_digest(token, self.state["token"].encode())
                and host in self.hosts
                and host not in self.peers
            ):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.peers[host] = peer.Peer(connection, host, self.inbox, self.order["silence"])
                self.inbox.put((host, {"is": "joined"}))

    def accept(self, listener: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self.admit, args=(listener.accept()[0],), daemon=True).start()

    def receive(self, seconds: float = 0.1) -> tuple[int, peer.Message]:
        host, message = peer.receive(self.inbox, seconds)
        if message["is"] == "lost":
            self.lost.add(host)
            raise End("interrupted", LOST, host)
        if message["is"] == "refused":
            raise End("refused", message["cause"], host)
        if os.path.exists(f"{self.folder}/cancel"):
            raise End("cancelled")
        return host, message

    def ask(self, hosts: Iterable[int], request: str, answer: str) -> dict[int, peer.Message]:
        waiting = set(hosts)
        for host in waiting:
            self.peers[host].send(request)
        answers = {}
        while waiting:
            host, message = self.receive()
            if message["is"] == answer:
                answers[host] = message
                waiting.discard(host)
        return answers

    def gather(self, listener: socket.socket) -> None:
        threading.Thread(target=self.accept, args=(listener,), daemon=True).start()
        deadline = time.monotonic() + self.order["start-timeout"]
        while absent := set(self.hosts) - set(self.peers):
            self.receive()
            if time.monotonic() > deadline:
                raise End("refused", "it did not reach the first host within the run's `start-timeout`", min(absent))
        listener.shutdown(socket.SHUT_RDWR)

    def take_hosts(self) -> None:
        """A run holds all its hosts or none, so that no two wait for each other."""
        while True:
            answers = self.ask([0], "take", "taken")
            if not answers[0]["holder"]:
                answers = self.ask(self.hosts[1:], "take", "taken")
            busy = sorted(host for host, answer in answers.items() if answer["holder"])
            if not busy:
                return
            for each in self.peers.values():
                each.send("release")
            self.note(phase="queued", cause=answers[busy[0]]["holder"], host=busy[0])
            self.receive(0.3 + os.urandom(1)[0] / 255)

    def run_once(self) -> None:
        for each in self.peers.values():
            each.send("start")
        started = time.monotonic()
        running = set(self.hosts)
        while running:
            host, message = self.receive()
            if message["is"] == "exited" and message["code"] != 0:
                raise End("failed", message["description"], host, message["code"])
            if message["is"] == "exited":
                running.discard(host)
                self.state["changed"] = self.state["changed"] or message["changed"]
                self.state["left"] = sorted({*self.state["left"], *message["left"]})
            elif self.order["timeout"] is not None and time.monotonic() - started > self.order["timeout"]:
                raise End("timed-out")

    def may_restart(self, end: End) -> bool:
        code = {"failed": end.fields["code"], "timed-out": TERMINATED}.get(str(end.fields["phase"]))
        is_covered = not self.order["restart-on"] or code in self.order["restart-on"]
        return code is not None and is_covered and not self.lost and self.state["restarts"] < self.order["restarts"]

    def stop_all(self) -> None:
        waiting = set(self.peers) - self.lost
        for host in waiting:
            self.peers[host].send("stop")
        while waiting:
            host, message = peer.receive(self.inbox, 1)
            if message["is"] == "lost":
                self.lost.add(host)
            if message["is"] in ("lost", "stopped"):
                waiting.discard(host)

    def collect(self, host: int) -> None:
        """Adds a host's files to the output. Where another host has other bytes at a path, these go below `host-N`."""
        output = self.order["output"]
        draft = f"{output}.draft"
        disk.remove(draft)
        self.peers[host].send("hand_over")
        while (message := self.receive()[1])["is"] != "handed_over":
            if message["is"] in ("data", "file"):
                with open(draft, "ab") as file:
                    file.write(binascii.a2b_base64(message.get("data", "")))
            if message["is"] == "file":
                os.chmod(draft, message["mode"])
            elif message["is"] == "symlink":
                os.symlink(message["target"], draft)
            else:
                continue
            target = f"{output}/{self.free_path(host, message['path'], draft)}"
            os.makedirs(os.path.dirname(target), exist_ok=True)
            os.replace(draft, target)

    def free_path(self, host: int, path: str, draft: str) -> str:
        free = path
        while os.path.lexists(target := f"{self.order['output']}/{free}") and content(target) != content(draft):
            free = f"host-{host}/{free}"
        folder, _, fixed = path.partition("/")
        if free != path and folder == self.order["fixed"]:
            raise End("refused", f"it has written another {fixed} than an earlier host, and `outputs` holds one", host)
        if free != path:
            with open(f"{self.folder}/log", "a", errors="replace") as log:
                log.write(f"mxb: host {host} has written another {path}, which is kept as {free}\n")
        return free

    def prepare(self) -> None:
        shares = {host: answer["share"] for host, answer in self.ask(self.hosts, "prepare", "prepared").items()}
        if any(found and found["has-files"] for found in shares.values()):
            for host in sorted(host for host, found in shares.items() if not found["is-own"]):
                cause = "it lacks its share of the output that the run would go on from; `--rerun` starts afresh"
                raise End("refused", cause, host)

    def secure_output(self) -> None:
        """No success is on record before its files are on the disk."""
        # Hosts that share a folder take turns.
        for host in self.hosts:
            self.ask([host], "settle", "settled")
        for host in [] if self.order["is-shared"] else self.hosts[1:]:
            self.collect(host)
        for _, entry in disk.walk(self.order["output"]):
            if entry.is_file(follow_symlinks=False):
                with contextlib.suppress(PermissionError):
                    disk.sync(entry.path)
        if not self.order["is-shared"]:
            self.ask(self.hosts, "forget", "forgotten")

    def lead(self, listener: socket.socket | None, own_member: threading.Thread) -> None:
        try:
            if listener:
                self.gather(listener)
            self.take_hosts()
            self.note(phase="running", cause="", host=None, began=time.time())
            self.prepare()
            while True:
                try:
                    self.run_once()
                    break
                except End as failure:
                    if not self.may_restart(failure):
                        raise
                self.stop_all()
                if self.lost:
                    raise End("interrupted", LOST, min(self.lost))
                self.note(restarts=self.state["restarts"] + 1)
            if self.order["output"]:
                self.secure_output()
            end = End("succeeded", code=0)
        except End as stopped:
            end = stopped
        except OSError as error:
            end = End("refused", str(error), 0)
        self.stop_all()
        # A program fails at once without its peer, long before that is known to be lost.
        if self.lost and end.fields["phase"] == "failed":
            end = End("interrupted", LOST, min(self.lost))
        for each in list(self.peers.values()):
            each.send("end")
        own_member.join()
        self.note(ended=time.time(), **end.fields)


def content(path: str) -> str:
    if os.path.islink(path):
        return f"a symlink to {os.readlink(path)}"
    return files.sha256(path) if os.path.isfile(path) else "no file"
