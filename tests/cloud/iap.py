"""A stand-in for the TCP relay of Identity-Aware Proxy, as gcloud's client speaks to it."""

import base64
import contextlib
import hashlib
import socket
import struct
import threading

PROTOCOL = "relay.tunnel.cloudproxy.app"
LARGEST_FRAME, WINDOW = 16384, 4 * 16384
SESSION, DATA, ACKNOWLEDGEMENT = 1, 4, 7


def read_message(stream):
    """A WebSocket's opcode and payload."""
    first, second = struct.unpack("BB", stream.read(2))
    length = second & 127
    if length >= 126:
        length = int.from_bytes(stream.read(2 if length == 126 else 8))
    mask = (stream.read(4) * (length // 4 + 1))[:length]
    return first & 15, (int.from_bytes(stream.read(length)) ^ int.from_bytes(mask)).to_bytes(length)


def tunnel(handler, query):
    headers, server = handler.headers, handler.server
    assert server.accepts(headers["Authorization"].removeprefix("Bearer "))
    assert (headers["Sec-WebSocket-Protocol"], headers["Origin"]) == (PROTOCOL, "bot:iap-tunneler")
    assert (query["project"], query["interface"], query["port"]) == ("my-project", "nic0", "22")
    accept = hashlib.sha1(f"{headers['Sec-WebSocket-Key']}258EAFA5-E914-47DA-95CA-C5AB0DC85B11".encode()).digest()
    handler.send_response(101)
    handler.send_header("Upgrade", "websocket")
    handler.send_header("Connection", "Upgrade")
    handler.send_header("Sec-WebSocket-Protocol", PROTOCOL)
    handler.send_header("Sec-WebSocket-Accept", base64.b64encode(accept).decode())
    handler.end_headers()
    handler.close_connection = True
    server.cloud.tunnels.append(query["instance"])

    def send(payload, opcode=2):
        size = bytes([len(payload)]) if len(payload) < 126 else struct.pack(">BH", 126, len(payload))
        handler.wfile.write(bytes([128 | opcode]) + size + payload)

    try:
        backend = socket.create_connection((server.cloud.hosts[query["instance"]].address, 22))
    except (KeyError, OSError):
        return send(struct.pack(">H", 4003) + b"failed to connect to backend", opcode=8)
    send(struct.pack(">HI", SESSION, 3) + b"sid")
    acknowledged, moved = [0], threading.Condition()

    def download():
        sent = 0
        with contextlib.suppress(OSError):
            while data := backend.recv(LARGEST_FRAME):
                with moved:
                    moved.wait_for(lambda sent=sent: sent - acknowledged[0] < WINDOW)
                send(struct.pack(">HI", DATA, len(data)) + data)
                sent += len(data)
        with contextlib.suppress(OSError):
            handler.connection.shutdown(socket.SHUT_RDWR)

    threading.Thread(target=download, daemon=True).start()
    with backend, contextlib.suppress(OSError, struct.error):
        while (message := read_message(handler.rfile))[0] != 8:
            tag, rest = int.from_bytes(message[1][:2]), message[1][2:]
            if tag == DATA:
                assert int.from_bytes(rest[:4]) == len(rest) - 4 <= LARGEST_FRAME
                backend.sendall(rest[4:])
            elif tag == ACKNOWLEDGEMENT:
                with moved:
                    acknowledged[0] = int.from_bytes(rest)
                    moved.notify()
