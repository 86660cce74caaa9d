"""Stands between mxb and the rig's Kubernetes, so that a test hears of each change before mxb does."""

import http.client
import os
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Relay(ThreadingHTTPServer):
    daemon_threads, request_queue_size = True, 256

    def __init__(self, endpoint, after):
        """`after` gets the path of each change that Kubernetes at `endpoint` has accepted."""
        super().__init__(("127.0.0.1", 0), Handler)
        keys = Path(os.environ["KUBECONFIG"]).parent
        own = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        own.load_cert_chain(keys / "apiserver.crt", keys / "apiserver.key")
        self.socket = own.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.endpoint, self.after, self.trust = endpoint, after, ssl.create_default_context(cafile=keys / "ca.crt")
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, request, address):
        """A client that has been killed breaks its connections."""


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        connection = http.client.HTTPSConnection(self.server.endpoint, context=self.server.trust)
        connection.request(self.command, self.path, body, dict(self.headers))
        with connection.getresponse() as response:
            answer = response.read()
        connection.close()
        if self.command != "GET" and response.status < 300:
            self.server.after(self.path.partition("?")[0])
        self.send_response(response.status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

    def log_message(self, *arguments):
        pass
