"""Serves the stand-in for Google Cloud on loopback, with a token endpoint and the releases of JobSet and Kueue.

It runs inside the rig's box. Alone, `server.py SECONDS` adds that much to each request, and prints its variables.
"""

import base64
import functools
import json
import os
import re
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import schemas
from iap import tunnel
from machines import CloudWithMachines
from resources import Refusal

APIS = "compute container lustre file storage artifactregistry serviceusage servicenetworking cloudresourcemanager iam"
APIS += " tpu oslogin oauth2"
# The rig's Kubernetes takes this one too, as GKE takes Google's.
TOKEN = "admin-token"
HAS_REAL_CONTROLLERS = os.path.isdir(os.environ.get("RELEASES", ""))
CONTROLLER = """
---
{{apiVersion: v1, kind: Namespace, metadata: {{name: {name}-system}}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{name: {name}-controller-manager, namespace: {name}-system}}
spec:
  selector: {{matchLabels: {{app: manager}}}}
  template:
    metadata: {{labels: {{app: manager}}}}
    spec:
      terminationGracePeriodSeconds: 0
      tolerations: [{{operator: Exists}}]
      containers:
      - {{name: manager, image: "127.0.0.1:5000/pause:{version}", resources: {{requests: {{cpu: 1m, memory: 1Mi}}}}}}
"""


@functools.cache
def release(name, version):
    """The rig's real release under this version's tag. Else its CRDs, with no webhook, and a Deployment that sleeps."""
    if HAS_REAL_CONTROLLERS:
        real = Path(os.environ["RELEASES"], f"{name}.yaml").read_text()
        return re.sub(rf"(image: .*/{name}:).*", rf"\g<1>{version}", real).encode()
    paths = sorted(Path(os.environ["MXB_REFERENCE"], "schemas").glob(f"{name}.*.yaml"))
    texts = [re.sub(r"^  conversion:\n(    .*\n)+", "", path.read_text(), flags=re.M) for path in paths]
    return ("\n---\n".join(texts) + CONTROLLER.format(name=name, version=version)).encode()


class Server(ThreadingHTTPServer):
    daemon_threads, request_queue_size = True, 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        authority = base64.b64encode(Path(os.environ["KUBECONFIG"]).with_name("ca.crt").read_bytes()).decode()
        self.address, self.lock = f"http://127.0.0.1:{self.server_port}", threading.Lock()
        self.cloud = CloudWithMachines(
            self.address, {"endpoint": "10.77.0.1:6443", "masterAuth": {"clusterCaCertificate": authority}}
        )
        self.latency, self.token, self.grants, self.tail = 0, TOKEN, [], b""
        self.requests, self.changes, self.faults = [], [], []
        # `before` may raise a Refusal. `after` hears of each change that was accepted, before its answer goes out.
        self.before, self.after = lambda request: None, lambda request: None
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), ConnectionError):
            self.faults.append(repr(sys.exception()))
            super().handle_error(request, address)

    def accepts(self, token):
        return token == self.token

    def variables(self):
        ending = {"compute": "compute/v1/", "storage": "storage/v1/"}
        own = {"MXB_RELEASE_MIRROR": f"{self.address}/releases", "MXB_IAP_ENDPOINT": f"{self.address}/iap"}
        return (
            {"CLOUDSDK_AUTH_ACCESS_TOKEN": TOKEN}
            | own
            | {
                f"CLOUDSDK_API_ENDPOINT_OVERRIDES_{api.upper()}": f"{self.address}/{api}/{ending.get(api, '')}"
                for api in APIS.split()
            }
        )

    def answer(self, request):
        api, verb, path = request["api"], request["method"], request["path"][1:]
        if not self.accepts(request["headers"].get("Authorization", "").removeprefix("Bearer ")):
            raise Refusal(401, "Request had invalid authentication credentials.")
        # gcloud sends fields that are for output only, and Google ignores them.
        is_gclouds = "gcloud/" in request["headers"].get("User-Agent", "")
        if not is_gclouds and (faults := schemas.faults(api, verb, path, request["query"], request["body"])):
            self.faults.append(f"{verb} {path}: {faults}")
            raise Refusal(400, self.faults[-1])
        self.requests.append(request)
        self.before(request)
        answer = self.cloud.answer(api, verb, re.sub(r"^(\w+/)??v\d\w*/", "", path), request["query"], request["body"])
        if verb != "GET" and not path.endswith((":testIamPermissions", ":getIamPolicy", ":getGuestAttributes")):
            self.changes.append(request)
            self.after(request)
        return answer


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def serve(self):
        url, raw = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        _, api, path = url.path.split("/", 2)
        time.sleep(self.server.latency)
        if api == "iap":
            return tunnel(self, dict(parse_qsl(url.query)))
        with self.server.lock:
            code, body = self.route(api, path, dict(parse_qsl(url.query)), raw)
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(code)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def route(self, api, path, query, raw):
        if api == "releases":
            return 200, release(path.split("/")[0], path.split("/")[3]) + self.server.tail
        # XPK looks for its dashboards.
        if api == "monitoring":
            return 200, {}
        if api == "oauth2" and not path.endswith("userinfo"):
            self.server.grants.append(raw.decode())
            return 200, {"access_token": self.server.token, "expires_in": 3600, "token_type": "Bearer"}
        request = {"api": api, "method": self.command, "path": f"/{path}", "query": query, "headers": self.headers}
        try:
            return 200, self.server.answer(request | {"body": json.loads(raw) if raw else None})
        except Refusal as refusal:
            return refusal.code, refusal.body

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def log_message(self, *arguments):
        pass


if __name__ == "__main__":
    server = Server()
    server.latency = float(sys.argv[1])
    print(json.dumps(server.variables()), flush=True)
    sys.stdin.read()
