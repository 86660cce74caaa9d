"""A command beside a live run, or a connection to one of its ports. Either takes over the agent's connection.

A frame is a channel's number, a length and bytes.
"""

import contextlib
import fcntl
import os
import signal
import socket
import struct
import subprocess
import termios
import threading
from collections.abc import Callable
from typing import IO

import disk
import machine

INPUT, OUTPUT, ERROR, EXIT, RESIZE, END_OF_INPUT = range(6)
HEADER = struct.Struct(">BI")


class Frames:
    def __init__(self, source: IO[bytes], sink: IO[bytes]) -> None:
        self.source = source
        self.sink = sink
        self.sending = threading.Lock()

    def send(self, channel: int, data: bytes) -> None:
        with self.sending:
            self.sink.write(HEADER.pack(channel, len(data)) + data)
            self.sink.flush()

    def copy(self, descriptor: int, channel: int) -> None:
        # A terminal ends with an error.
        with contextlib.suppress(OSError):
            while data := os.read(descriptor, 1 << 15):
                self.send(channel, data)

    def feed(self, descriptor: int, end_input: Callable[[], object], hang_up: Callable[[], object]) -> None:
        while len(header := self.source.read(HEADER.size)) == HEADER.size:
            channel, length = HEADER.unpack(header)
            data = self.source.read(length)
            with contextlib.suppress(OSError):
                if channel == RESIZE:
                    fcntl.ioctl(descriptor, termios.TIOCSWINSZ, struct.pack("4H", *struct.unpack(">2H", data), 0, 0))
                elif channel == END_OF_INPUT:
                    end_input()
                while channel == INPUT and data:
                    data = data[os.write(descriptor, data) :]
        hang_up()
        os._exit(0)


def program_of(folder: str) -> int:
    pid: int | None = disk.read_json(f"{folder}/process")
    if pid is None or not disk.is_locked(f"{folder}/alive"):
        raise disk.Refusal("its program is not running there")
    return pid


def start_command(folder: str, command: list[str], terminal: str | None) -> Callable[[Frames], None]:
    pid = program_of(folder)
    pairs = [entry.partition(b"=") for entry in machine.read(f"/proc/{pid}/environ").split(b"\0")]
    variables = {name: value for name, _, value in pairs if name}
    if terminal is None:
        (stdin, writer), (output, stdout), (errors, stderr) = os.pipe(), os.pipe(), os.pipe()
        readers = {OUTPUT: output, ERROR: errors}
    else:
        variables[b"TERM"] = terminal.encode()
        writer, stdin = os.openpty()
        stdout = stderr = stdin
        readers = {OUTPUT: writer}
    try:
        child = subprocess.Popen(
            command,
            cwd=os.readlink(f"/proc/{pid}/cwd"),
            env=variables,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
            preexec_fn=None if terminal is None else lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
    except OSError as error:
        raise disk.Refusal(f"the command did not start: {error}") from None
    for descriptor in {stdin, stdout, stderr}:
        os.close(descriptor)

    def end_input() -> None:
        if terminal is None:
            os.close(writer)

    def serve(frames: Frames) -> None:
        hang_up = (writer, end_input, lambda: os.killpg(child.pid, signal.SIGHUP))
        threading.Thread(target=frames.feed, args=hang_up, daemon=True).start()
        copiers = [threading.Thread(target=frames.copy, args=(readers[each], each), daemon=True) for each in readers]
        for copier in copiers:
            copier.start()
        status = child.wait()
        for copier in copiers:
            copier.join(None if terminal is None else 1)
        frames.send(EXIT, bytes([status if status >= 0 else 128 - status]))

    return serve


def start_connection(port: int) -> Callable[[Frames], None]:
    try:
        connection = socket.create_connection(("localhost", port))
    except ConnectionRefusedError:
        raise disk.Refusal("nothing listens there") from None

    def serve(frames: Frames) -> None:
        arguments = (connection.fileno(), lambda: connection.shutdown(socket.SHUT_WR), connection.close)
        threading.Thread(target=frames.feed, args=arguments, daemon=True).start()
        frames.copy(connection.fileno(), OUTPUT)
        frames.send(EXIT, b"\0")

    return serve
