"""Watches a system from outside, by what the instances of `app.c` record."""

import struct
import subprocess
from dataclasses import dataclass
from pathlib import Path

from processes import alive
from waiting import require, wait_for

TALLY = struct.Struct("qd")
MOST_INSTANCES = 1000


@dataclass(frozen=True)
class Start:
    tag: str
    pid: int
    time: float
    """On the clock of `time.monotonic`."""
    index: str
    agent: str


@dataclass(frozen=True)
class Tally:
    """Of the checks that have reached one index."""

    answered: int
    first_unanswered: float
    """When it arrived, or 0."""


class Workload:
    def __init__(self, directory: Path) -> None:
        self.package = directory / "package"
        self.package.mkdir()
        self.program = self.package / "app"
        source = Path(__file__).with_name("app.c")
        subprocess.run(["cc", "-O2", "-static", "-s", source, "-o", self.program], check=True)
        self._record, self._tallies = directory / "starts", directory / "tallies"
        self._record.touch()
        self._tallies.write_bytes(bytes(TALLY.size * MOST_INSTANCES))
        for file in self._record, self._tallies:
            file.chmod(0o666)  # upkeep runs apps as nobody

    def arguments(self, tag: str, serves: bool = False) -> list[str]:
        """Only one app may serve, as there is one tally for each index."""
        return [str(self._record), tag, *([str(self._tallies)] if serves else [])]

    def tallies(self) -> list[Tally]:
        return [Tally(*fields) for fields in TALLY.iter_unpack(self._tallies.read_bytes())]

    def starts(self, tag: str, since: float = 0) -> list[Start]:
        *lines, _unfinished = self._record.read_text().split("\n")
        starts = (
            Start(tag, int(pid), float(time), index, agent)
            for name, pid, time, index, agent in map(str.split, lines)
            if name == tag
        )
        return sorted((start for start in starts if start.time >= since), key=lambda s: s.time)

    def running(self, tag: str) -> list[Start]:
        return [start for start in self.starts(tag) if alive(start.pid)]

    def wait_for_starts(self, tag: str, count: int, since: float = 0) -> list[Start]:
        """The first start after `since` of each of `count` indices, oldest first."""

        def first_starts() -> list[Start] | None:
            first: dict[str, Start] = {}
            for start in self.starts(tag, since):
                first.setdefault(start.index, start)
            return list(first.values()) if len(first) >= count else None

        return wait_for(f"{count} starts of {tag}", first_starts)

    def replacement(self, victim: Start, since: float) -> Start:
        starts = self.wait_for_starts(victim.tag, 1, since)
        require([each.index for each in starts] == [victim.index], f"{starts} came for {victim}")
        return starts[0]
