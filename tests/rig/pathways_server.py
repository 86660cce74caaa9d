"""A stand-in for the server and the proxy of Pathways. It takes their arguments, and computes nothing.

Each worker holds a connection to the resource manager. The proxy tells a client its own arguments, and those of the
workers that are there.
"""

import contextlib
import json
import os
import signal
import socket
import sys
import threading
import time

arguments = dict(word.removeprefix("--").partition("=")[::2] for word in sys.argv[1:])
workers = []


def manager():
    host, port = arguments["resource_manager_address"].split(":")
    while True:
        with contextlib.suppress(OSError):
            return socket.create_connection((host, int(port))).makefile("rw", buffering=1)
        time.sleep(0.2)


def as_manager(lines):
    if worker := json.loads(lines.readline()):
        workers.append(worker)
        with contextlib.suppress(OSError):
            lines.readline()
        workers.remove(worker)
    else:
        print(json.dumps({"manager": arguments, "workers": workers}), file=lines, flush=True)


def as_proxy(lines):
    with manager() as other:
        print("null", file=other, flush=True)
        print(json.dumps(json.loads(other.readline()) | {"proxy": arguments}), file=lines, flush=True)


def serve(answer):
    listener = socket.create_server(("", int(arguments["server_port"])))
    while True:
        threading.Thread(target=answer, args=(listener.accept()[0].makefile("rw"),), daemon=True).start()


signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
print("serving", flush=True)
if "node_type" in arguments:
    serve(as_manager)
elif "MEGASCALE_SLICE_ID" not in os.environ:
    serve(as_proxy)
else:
    connection = manager()
    print(json.dumps(arguments | {"slice": os.environ["MEGASCALE_SLICE_ID"]}), file=connection, flush=True)
    connection.readline()
    time.sleep(600)
