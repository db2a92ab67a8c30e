"""Drives `upkeep-fleet`. Its orders and counts are described in bench/fleet/src."""

import json
import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Timings:
    """In seconds."""

    exit_to_request: list[float]
    exit_to_start: list[float]
    silence_to_first_request: float | None
    silence_to_last_start: float | None
    lag: float
    unreplaced: int
    """How many instances have no time yet."""


class Generator:
    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self._process = process
        self.pid = process.pid

    def churn(self, crashes_a_second: float) -> None:
        self._order({"churn": crashes_a_second})

    def break_apps(self, ids: Sequence[str]) -> None:
        self._order({"break": ids})

    def silence(self, agents: int) -> None:
        self._order({"silence": agents})

    def counts(self) -> dict[str, Any]:
        return dict(self._order("count")["fleet"])

    def timings(self) -> Timings:
        """Since they were last asked for."""
        return Timings(**self._order("timings"), unreplaced=self.counts()["unreplaced"])

    @contextmanager
    def holding(self) -> Iterator[dict[str, int]]:
        """Sends nothing until the block ends, and gives how much it has sent."""
        try:
            yield self._order("hold")["bus"]
        finally:
            self.counts()

    def _order(self, order: object) -> Any:
        assert self._process.stdin and self._process.stdout
        print(json.dumps(order), file=self._process.stdin, flush=True)
        if not (answer := self._process.stdout.readline()):
            raise RuntimeError(f"upkeep-fleet exited with status {self._process.wait()}")
        return json.loads(answer)


@contextmanager
def generating(nats_url: str, flags: Sequence[str]) -> Iterator[Generator]:
    """The agents are on the bus from the start of the block to its end."""
    with subprocess.Popen(
        ["upkeep-fleet", *flags],
        env={**os.environ, "UPKEEP_NATS_URL": nats_url},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        generator = Generator(process)
        generator.counts()
        yield generator
