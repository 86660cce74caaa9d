"""Runs a command as a container's first process has to."""

import os
import signal
import subprocess
import sys
import time

STOPPED = 128 + signal.SIGTERM


def run(command: list[str], output: int | None = None) -> int:
    """Work that was cut short never ends with 0. With `output`, all that it prints goes to that descriptor."""
    linger = int(os.environ.pop("MXB_LINGER", 0))
    try:
        child = subprocess.Popen(command, stdout=output, stderr=output)
    except OSError as error:
        print(f"mxb: cannot start {command[0]}: {error.strerror}", file=sys.stderr)
        return 127
    is_stopped = False
    has_ended = False

    def stop(*_: object) -> None:
        nonlocal is_stopped
        is_stopped = True
        if not has_ended:
            os.kill(child.pid, signal.SIGTERM)

    signal.signal(signal.SIGTERM, stop)
    while not has_ended:
        # Every orphan of the container becomes a child of this process.
        pid, status = os.wait()
        has_ended = pid == child.pid
    code = child.returncode = os.waitstatus_to_exitcode(status)
    deadline = time.monotonic() + linger
    while code and not is_stopped and time.monotonic() < deadline:
        time.sleep(0.1)
    if code < 0:
        return 128 - code
    return STOPPED if is_stopped and code == 0 else code
