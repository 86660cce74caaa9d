"""Writing the example's bundle, beside copying and hashing its files."""

from collections.abc import Iterator

from measure import Command, Comparison, Contender, Target, race, require, run
from workspace import Workspace, empty

ROUNDS = 5


def compare(workspace: Workspace, rounds: int) -> Iterator[Comparison]:
    project, files = workspace.example("bundle"), list(workspace.downloads.values())
    output, size = project / "out", sum(file.stat().st_size for file in files)
    run(workspace.mxb("bundle", "--locked", "--out", "out/example.mxb"), project)

    def is_whole() -> None:
        require(sum(file.stat().st_size for file in output.iterdir()) >= size, "some files are missing")

    # openssl uses the CPU's SHA instructions, as mxb does. Both end with their output on the disk.
    by_hand: Command = ["sh", "-ec", 'cp "$@" out; openssl dgst -sha256 "$@"; sync -f out', "sh", *files]
    bundling = workspace.mxb("bundle", "--locked", "--offline", "--out", "out/example.mxb")
    contenders = [
        Contender("mxb bundle", bundling, project, lambda: empty(output), is_whole),
        Contender("cp and openssl", by_hand, project, lambda: empty(output), is_whole),
    ]
    ours, theirs = race(contenders, rounds, warm_up=True)
    empty(output)
    ratio = ours.wall / theirs.wall
    targets = [
        Target("within 1.5 times copying and hashing", f"{ratio:.2f} times", ratio <= 1.5),
        Target("under 200 MB", f"{ours.megabytes:.0f} MB", ours.megabytes < 200),
    ]
    yield Comparison("Writing a bundle", [ours, theirs], targets)
