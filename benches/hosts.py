"""From an edit to the program's start on hosts, beside rsync and ssh, and a cold host beside a copy."""

import json
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

from measure import Command, Comparison, Contender, Target, duration, race, require, run
from rig import Rig, started
from workspace import MANIFEST, Workspace, empty

ROUNDS = 5
FILES = 2000
LINK = "tc qdisc add dev host1 root tbf rate 50mbps burst 512k latency 50ms"
RUNS = """
[source.code]
path = "code"
[cluster.lab]
kind = "ssh"
hosts = {hosts}
ssh-config = "{config}"
[run.start]
wheels = "cpu"
cluster = "lab"
needs = ["source.code"]
command = ["sh", "code/main.sh"]
"""


class Lab:
    def __init__(self, workspace: Workspace, rig: Rig) -> None:
        self.workspace, self.rig = workspace, rig
        self.config = rig.state / "docker/ssh/config"
        self.apply: Command = [*rig.prefix, *workspace.mxb("apply", "--yes", "run.start")]

    def project(self, name: str, hosts: int, *, has_wheels: bool) -> Path:
        empty(self.workspace.folder / name)
        project = self.workspace.example(name) if has_wheels else self.workspace.example(name, requirements=())
        names = json.dumps([f"host{number}" for number in range(1, hosts + 1)])
        # Projects of one name would share their working folder on a host.
        manifest = re.sub(r"^name = .*", f'name = "{name}"', (project / MANIFEST).read_text(), count=1, flags=re.M)
        (project / MANIFEST).write_text(manifest + RUNS.format(hosts=names, config=self.config))
        code = empty(project / "code")
        for number in range(self.workspace.size(FILES, 3)):
            (code / f"{number}.py").write_text(os.urandom(5000).hex())
        self.edit(project)
        run(self.workspace.mxb("fetch", "run.start"), project)
        return project

    def edit(self, project: Path) -> None:
        (project / "code/main.sh").write_text(f"echo {time.time_ns()} >~/started\n")

    def has_started(self, project: Path, host: int) -> None:
        said = (self.rig.state / f"host{host}/fs/var/lib/home/started").read_text().strip()
        require(said in (project / "code/main.sh").read_text(), "the edit did not run")

    def contender(self, name: str, command: Command, project: Path, last_host: int) -> Contender:
        return Contender(
            name, command, project, lambda: self.edit(project), lambda: self.has_started(project, last_host)
        )

    def bytes_sent(self) -> int:
        (link,) = json.loads(run([*self.rig.prefix, "ip", "-j", "-s", "link", "show", "host1"], self.rig.state))
        return int(link["stats64"]["tx"]["bytes"])

    def wipe(self) -> None:
        for order in ("wipe", "on"):
            (self.rig.state / "host1/button").write_text(f"{order}\n")
            (self.rig.state / "host1/done").read_text()


def warm(lab: Lab, rounds: int, many: int) -> Iterator[Comparison]:
    project = lab.project("hosts-one", 1, has_wheels=True)
    script = 'rsync -a -e "ssh -F $1" code host1: && ssh -F "$1" host1 sh code/main.sh'
    by_hand = lab.contender("rsync and ssh", lab.rig.bash(script, lab.config), project, 1)
    ours, peer = race([lab.contender("mxb apply", lab.apply, project, 1), by_hand], rounds, warm_up=True)
    lab.edit(project)
    before = lab.bytes_sent()
    run(lab.apply, project)
    sent = lab.bytes_sent() - before
    targets = [
        Target("under 1.5 s", f"{duration(ours.wall)}, {ours.wall / peer.wall:.2f} times the peer", ours.wall < 1.5),
        Target("under 1 MB", f"{sent / 1e3:.0f} kB", sent < 1e6),
    ]
    yield Comparison("From an edit to the end of a program on a warm host", [ours, peer], targets)

    one, all_hosts = lab.project("hosts-bare", 1, has_wheels=False), lab.project("hosts-all", many, has_wheels=False)
    script = 'for n in $(seq "$2"); do ssh -F "$1" "host$n" true & done; wait'
    contenders = [
        lab.contender("mxb: one host", lab.apply, one, 1),
        lab.contender(f"mxb: {many} hosts", lab.apply, all_hosts, many),
        Contender("ssh true: one host", lab.rig.bash(script, lab.config, "1"), one),
        Contender(f"ssh true: {many} hosts", lab.rig.bash(script, lab.config, str(many)), one),
    ]
    results = race(contenders, rounds, warm_up=True)
    ratio, floor = results[1].wall / results[0].wall, results[3].wall / results[2].wall
    target = Target("at most twice as long", f"{ratio:.2f} times, and {floor:.2f} for ssh alone", ratio <= 2)
    yield Comparison(f"The same on {many} hosts", results, [target])


def cold(lab: Lab, rounds: int) -> Comparison:
    project = lab.project("hosts-cold", 1, has_wheels=True)
    lab.wipe()
    before = lab.bytes_sent()
    run(lab.apply, project)
    size = lab.bytes_sent() - before
    run(["bash", "-c", f"head -c {size} /dev/urandom >../hosts-bytes"], project)
    run(lab.rig.bash(LINK), project)

    def reset() -> None:
        lab.wipe()
        lab.edit(project)

    copy = lab.rig.bash('ssh -F "$1" host1 "cat >copy" <../hosts-bytes', lab.config)
    contenders = [
        Contender("mxb apply", lab.apply, project, reset, lambda: lab.has_started(project, 1)),
        Contender(f"ssh: copy {size / 1e6:.0f} MB", copy, project, reset),
    ]
    ours, peer = race(contenders, rounds, warm_up=False)
    (project / "../hosts-bytes").unlink()
    ratio = ours.wall / peer.wall
    target = Target("within 1.5 times the copy", f"{ratio:.2f} times", ratio <= 1.5)
    return Comparison("The example's environment to a cold host, over 50 MB/s", [ours, peer], [target])


def compare(workspace: Workspace, rounds: int) -> Iterator[Comparison]:
    many = workspace.size(16, 2)
    hosts = [f"host-up.sh {number}" for number in range(1, many + 1)]
    with started(workspace.folder, "bench-up.sh", *hosts) as rig:
        lab = Lab(workspace, rig)
        yield from warm(lab, rounds, many)
        yield cold(lab, min(rounds, 2))
