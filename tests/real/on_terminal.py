"""Types into a shell on a terminal, resizes that, and checks what comes back. Usage: on_terminal.py COMMAND..."""

import os
import pty
import select
import sys
import termios
import time

# It ends in `$` on the rig's hosts, where the user is not root.
PROMPT = os.environ.get("PROMPT", "# ").encode()
pid, terminal = pty.fork()
if pid == 0:
    termios.tcsetwinsize(0, (31, 101))
    os.execvp(sys.argv[1], sys.argv[1:])


def expect(text, typed=b""):
    """Types until the text shows, since a size and keys travel apart."""
    seen = b""
    deadline = time.monotonic() + 60
    while text not in seen:
        assert time.monotonic() < deadline, (text, seen)
        if select.select([terminal], [], [], 0.3)[0]:
            seen += os.read(terminal, 4096)
        else:
            os.write(terminal, typed)


def is_raw():
    return not termios.tcgetattr(terminal)[3] & termios.ICANON


expect(PROMPT)
assert is_raw()
expect(b"31 101", b"stty size\r")
termios.tcsetwinsize(terminal, (42, 77))
expect(b"42 77", b"stty size\r")
os.write(terminal, b"echo sleeps $((1 + 1)); sleep 600\r")
expect(b"sleeps 2")
expect(PROMPT, b"\x03")
os.write(terminal, b"exit 7\r")
assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 7
assert not is_raw()
