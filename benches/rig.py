"""The rig's Docker engine, registry and Kubernetes, in a network with no route out."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from measure import Command, require, run
from workspace import REPOSITORY

REGISTRY = "127.0.0.1:5000"


class Rig:
    def __init__(self, state: Path) -> None:
        self.state, self.storage = state, state / "docker/registry/plain"
        self.prefix: Command = [
            *("nsenter", "--net", "--target", (state / "docker/init.pid").read_text().strip(), "env"),
            f"PATH={REPOSITORY}/target/rig-tools/bin:/usr/bin:{os.environ['PATH']}",
            f"DOCKER_HOST=unix://{state}/docker/docker.sock",
            f"DOCKER_CONFIG={state}/docker-client",
            "DOCKER_BUILDKIT=1",
            f"KUBECONFIG={state}/docker/k8s/kubeconfig",
            f"MXB_REFERENCE={os.environ.get('MXB_REFERENCE', REPOSITORY / '../shared')}",
            f"KUBECACHEDIR={state}/docker/k8s/cache",
        ]

    def bash(self, script: str, *arguments: str | Path) -> Command:
        return [*self.prefix, "bash", "-e", "-o", "pipefail", "-c", script, "-", *arguments]

    def stored_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.storage.glob("docker/registry/v2/blobs/*/*/*/data"))

    def keep_registry(self) -> None:
        """What the registry holds now is what `reset_registry` goes back to."""
        shutil.copytree(self.storage, self.state / "kept")

    def reset_registry(self) -> None:
        shutil.rmtree(self.storage)
        shutil.copytree(self.state / "kept", self.storage)


@contextmanager
def started(folder: Path, *scripts: str) -> Iterator[Rig]:
    require(os.geteuid() == 0, "this benchmark starts a Docker engine and a registry, which needs root")
    state = folder / "rig"
    state.mkdir(exist_ok=True)

    def script(name: str) -> None:
        run(["env", f"MXB_RIG_STATE={state}", REPOSITORY / "tests/rig" / name], folder)

    script("down.sh")
    try:
        for name in ("docker-up.sh", *scripts):
            script(name)
        yield Rig(state)
    finally:
        script("down.sh")
        shutil.rmtree(state)
