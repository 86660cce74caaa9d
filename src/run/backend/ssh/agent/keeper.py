"""An attempt on this host, in `attempts/NAME/HOST/`. Its keeper is a process that outlives the connection.

The keeper holds the lock `alive`. It is started only while the attempt has no `state`, so it starts at most once.
"""

import contextlib
import ctypes
import json
import os
import signal
import socket
import threading
import time
import traceback
from typing import Any

import disk
import machine
import member
import stock
from leader import Leader, save_state

SET_NAME, SET_CHILD_SUBREAPER = 15, 36


def folder_of(name: str, host: int) -> str:
    return f"attempts/{name}/{host}"


def observe(name: str, host: int) -> dict[str, Any] | None:
    folder = folder_of(name, host)
    # A keeper writes its last state before it lets go, and its first after it has taken hold.
    if not os.path.exists(f"{folder}/state"):
        return None
    is_alive = disk.is_locked(f"{folder}/alive")
    state: dict[str, Any] = disk.read_json(f"{folder}/state")
    orphans = [] if is_alive or state["ended"] else machine.marked(name)
    return {**state, "is-alive": is_alive, "orphans": orphans, "last-sign": os.stat(f"{folder}/log").st_mtime}


def cancel(name: str, host: int) -> None:
    folder = folder_of(name, host)
    with disk.locked(f"{folder}/starting"):
        if os.path.exists(f"{folder}/no-cancel"):
            os.rename(f"{folder}/no-cancel", f"{folder}/cancel")
        else:
            os.close(os.open(f"{folder}/cancel", os.O_CREAT))


def clear(name: str, host: int) -> None:
    if not disk.is_locked(f"{folder_of(name, host)}/alive"):
        machine.clear(name)


def start(order: dict[str, Any]) -> dict[str, Any]:
    folder = folder_of(order["name"], order["host"])
    with disk.locked(f"{folder}/starting"):
        state: dict[str, Any] | None = disk.read_json(f"{folder}/state")
        # A host other than the first may have had this name from a cluster that had another first host.
        if state and (order["host"] == 0 or state["leader"][-1] == order["leader"][-1]):
            return state
        if disk.is_locked(f"{folder}/alive"):
            raise disk.Refusal(f"it is still running {order['name']} for another first host")
        listener = connection = None
        if order["host"] > 0:
            connection = join(order)
        elif order["hosts"] > 1:
            family = socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET
            listener = socket.create_server(
                ("", 0), family=family, dualstack_ipv6=family == socket.AF_INET6, backlog=4096
            )
        alive = disk.lock(f"{folder}/alive")
        try:
            # These take the room that a full disk would deny later.
            for name, size in (("log", 0), ("no-cancel", 0), ("spare", 65536)):
                disk.write(f"{folder}/{name}", b" " * size, is_durable=False)
            state = {"phase": "gathering", "restarts": 0, "token": os.urandom(16).hex(), "cause": ""}
            state |= {"leader": order["leader"], "left": []}
            state |= dict.fromkeys(("host", "code", "changed", "began", "ended"))
            state["port"] = listener.getsockname()[1] if listener else None
            disk.write(f"{folder}/state", json.dumps(state).encode())
            if (child := os.fork()) == 0:
                detach(order, folder, state, listener, connection)
            os.waitpid(child, 0)
        finally:
            os.close(alive)
            for each in filter(None, (listener, connection)):
                each.close()
    return state


def join(order: dict[str, Any]) -> socket.socket:
    address, port, token = order["leader"]
    try:
        connection = socket.create_connection((address, port), order["silence"] / 4)
    except OSError as error:
        raise disk.Refusal(f"it cannot reach the first host at {address}, port {port}: {error}") from None
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.sendall(f"{token} {order['host']}\n".encode())
    return connection


def detach(
    order: dict[str, Any],
    folder: str,
    state: dict[str, Any],
    listener: socket.socket | None,
    connection: socket.socket | None,
) -> None:
    """It never returns."""
    try:
        os.setsid()
        if os.fork() != 0:
            return
        nothing = os.open(os.devnull, os.O_RDWR)
        for stream in (0, 1, 2):
            os.dup2(nothing, stream)
        libc = ctypes.CDLL(None)
        libc.prctl(SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        libc.prctl(SET_NAME, b"run-keeper", 0, 0, 0)
        signal.signal(signal.SIGTERM, lambda *_: member.shutting_down.set())
        signal.signal(signal.SIGHUP, lambda *_: None)
        keep(order, folder, state, listener, connection)
    except BaseException:
        with open(f"{folder}/log", "a") as log:
            log.write(f"mxb: the run's keeper has failed\n{traceback.format_exc()}")
    finally:
        os._exit(0)


def keep(
    order: dict[str, Any],
    folder: str,
    state: dict[str, Any],
    listener: socket.socket | None,
    connection: socket.socket | None,
) -> None:
    if connection:
        member.Member(order, folder, connection).serve()
        save_state(folder, {**state, "ended": time.time()})
    else:
        near, far = socket.socketpair()
        own = threading.Thread(target=member.Member(order, folder, far).serve)
        own.start()
        leader = Leader(order, folder, state, near)
        try:
            leader.lead(listener, own)
        finally:
            near.shutdown(socket.SHUT_RDWR)
            own.join()
    disk.remove(f"{folder}/spare")
    with contextlib.suppress(OSError):
        stock.prune(order["name"])
