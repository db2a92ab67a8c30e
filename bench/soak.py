"""Crashes apps on one cluster without a break, and fails if anything that it uses grows."""

import argparse
import json
import os
import shlex
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import sandbox
from processes import memory, parent, tree
from systems.upkeep import Upkeep
from workload import Workload

KIB, MIB = 2**10, 2**20
SAMPLE_PERIOD = 2
LEAST_CRASHES_A_SECOND = 2
EVENTS_KEPT = 2000
# Low enough to be reached in the first third.
BOUNDS = {"UPKEEP_EVENTS_KEPT": str(EVENTS_KEPT), "UPKEEP_MAX_LOG_SIZE": "1M"}

SOON = {"delay": "200ms", "curve": "constant"}
OFTEN = {"period": "250ms", "timeout": "5s"}
SERVER = "python3 -m http.server --bind 127.0.0.1 $PORT 2>/dev/null"
CHECKED = {"readiness": {"http": "/", **OFTEN}, "liveness": {"exec": "true", **OFTEN}}

# Each is an upkeep.yml. STAMP records a start, and stays behind as an orphan when its shell exits.
CRASHING: dict[str, dict[str, Any]] = {
    "plain": {"instances": 4, "command": "STAMP & echo up; sleep 2; exit 1"},
    "moving": {"command": "STAMP & sleep 2; kill -9 $$", "restart": {**SOON, "move": True}},
    "in-place": {
        "command": "STAMP & seq 10000; sleep 2; exit 1",
        "restart": {"in_place": {**SOON, "attempts": "unlimited"}},
    },
    "sidecar": {
        "command": "sleep infinity",
        "sidecars": {"helper": {"command": "STAMP & sleep 2; exit 1"}},
        "restart": {**SOON, "in_place": {**SOON, "attempts": 2}},
    },
    "web": {"instances": 1, "command": f"STAMP & timeout 10 {SERVER}", **CHECKED},
    "hanging": {
        "command": "STAMP & sleep 3; touch hung; wait",
        "liveness": {"exec": "test ! -e hung", **OFTEN},
        "pre_stop": "true",
    },
    "hog": {
        "command": "STAMP & sleep 3; dd if=/dev/zero bs=64M count=1 | sleep infinity",
        "memory": "16M",
        "limits": {"cpu_weight": 50},
    },
}
# Its checks go on for the whole run.
STEADY = {"instances": 1, "command": f"STAMP & {SERVER}", **CHECKED}


@dataclass(frozen=True)
class Gauge:
    name: str
    slack: float
    share: float = 0
    """It may grow by `slack`, or by this share of itself if that is more."""
    in_bytes: bool = False

    def allowance(self, level: float) -> float:
        return max(self.slack, self.share * level)

    def show(self, value: float) -> str:
        return f"{value / MIB:.2f} MiB" if self.in_bytes else f"{value:.0f}"


ROWS = Gauge("events: rows", 0, 0.01)
CGROUPS = Gauge("cgroups", 4)
Samples = dict[Gauge, list[float]]


class Soak(Upkeep):
    def admit(self, name: str, settings: dict[str, Any]) -> None:
        manifest = {"name": name, "instances": 2, "routes": [], "restart": SOON, **settings}
        stamp = shlex.join(["./app", *self.workload.arguments(name)])
        file = self.workload.package / "upkeep.yml"
        file.write_text(json.dumps(manifest).replace("STAMP", stamp))
        self.cli("push", "-f", str(file), "--no-wait")

    def sample(self) -> Iterator[tuple[Gauge, float]]:
        for name, process in self.processes.items():
            if process["role"] in ("postgres", "nats"):
                yield from server_usage(name, process["pid"])
            else:
                yield from daemon_usage(name, process["pid"])
        for name, agent in self.agents().items():
            zygote = next(pid for pid in tree(agent) if parent(pid) == agent)
            yield from daemon_usage(f"{name}'s zygote", zygote)

        # Zombies too. The namespace has no process that is not ours.
        yield Gauge("processes", 5, 0.1), sum(map(str.isdigit, os.listdir("/proc")))
        homes = [sandbox.CGROUPS / name for name in ("", *sandbox.CONTROLLERS)]
        yield CGROUPS, sum(len(list(home.glob("upkeep-*"))) for home in homes)

        data = self.directory / "cluster" / "data"
        sizes = [size for agent in self.agents() for size in file_sizes(data / agent)]
        yield Gauge("agents: files", 20, 0.05), len(sizes)
        yield Gauge("agents: disk", MIB, 0.05, in_bytes=True), sum(sizes)

        query = "SELECT count(*), pg_total_relation_size('events') FROM events"
        psql = ["psql", "-XAt", self.info["database_url"], "-c", query]
        rows, size = map(int, subprocess.check_output(psql, text=True, timeout=60).split("|"))
        yield ROWS, rows
        # Deleted rows keep their room until the next vacuum, a minute or two later.
        yield Gauge("events: disk", 0, 0.2, in_bytes=True), size


def daemon_usage(name: str, pid: int) -> Iterator[tuple[Gauge, float]]:
    yield Gauge(f"{name}: PSS", MIB, in_bytes=True), memory("Pss", [pid])
    # Without the binary's pages, whose share moves with the number of processes.
    yield Gauge(f"{name}: heap", 256 * KIB, in_bytes=True), memory("Pss_Anon", [pid])
    yield Gauge(f"{name}: descriptors", 4), len(os.listdir(f"/proc/{pid}/fd"))


def server_usage(name: str, root: int) -> Iterator[tuple[Gauge, float]]:
    """Postgres has a process for each connection, and a daemon's pool opens up to 8 as it needs."""
    usage = []
    for pid in tree(root):
        with suppress(OSError):  # Postgres's workers come and go
            usage.append((memory("Pss", [pid]), len(os.listdir(f"/proc/{pid}/fd"))))
    yield Gauge(f"{name}: processes", 4), len(usage)
    yield Gauge(f"{name}: PSS", 0, 0.1, in_bytes=True), sum(pss for pss, _ in usage)
    yield Gauge(f"{name}: most descriptors", 4, 0.1), max(count for _, count in usage)


def file_sizes(root: Path) -> Iterator[int]:
    for directory, folders, files in os.walk(root):
        for name in folders + files:
            with suppress(FileNotFoundError):
                yield 512 * os.lstat(os.path.join(directory, name)).st_blocks


def watch(cluster: Soak, until: float) -> Samples:
    samples: Samples = defaultdict(list)
    while time.monotonic() < until:
        for gauge, value in cluster.sample():
            samples[gauge].append(value)
        time.sleep(SAMPLE_PERIOD)
    return samples


def growth(thirds: Sequence[Samples]) -> list[str]:
    """Prints each third's medians, and returns what grew. The first third is for warming up."""
    failures = []
    print(f"{'median':34}", *(f"{title:>11}" for title in ("first", "second", "last", "may grow")))
    for gauge in thirds[0]:
        first, second, last = (median(third[gauge]) for third in thirds)
        figures = first, second, last, gauge.allowance(second)
        print(f"{gauge.name:34}", *(f"{gauge.show(figure):>11}" for figure in figures))
        if last - second > gauge.allowance(second):
            failures.append(f"{gauge.name} grew from {gauge.show(second)} to {gauge.show(last)}")
    return failures


def slackening(workload: Workload, start: float, third: float) -> list[str]:
    """Prints the crashes, and returns any sign that they let up: an idle cluster is flat too."""
    failures = []
    total = 0
    for name in CRASHING:
        when = [(each.time - start) // third for each in workload.starts(name)]
        first, second, last = map(when.count, range(3))
        total += first + second + last
        print(f"{f'starts of {name}':34} {first:11} {second:11} {last:11}")
        if last <= second / 2:
            failures.append(f"{name} started {second} times in the second third, and then {last}")
    print(f"\n{total} starts, or {total / third / 3:.1f} a second, on {os.cpu_count()} cores.")
    if total < LEAST_CRASHES_A_SECOND * third * 3:
        failures.append(f"there were fewer than {LEAST_CRASHES_A_SECOND} crashes a second")
    if (starts := len(workload.starts("steady"))) != 1:
        failures.append(f"the app that never crashes started {starts} times")
    return failures


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("minutes", nargs="?", type=int, default=15, help="default: 15")
    parser.add_argument("--program", type=Path, required=True, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.minutes < 1:
        parser.error("give at least 1 minute")
    scratch = sandbox.enter()
    os.umask(0o022)
    os.environ.update(BOUNDS)
    if sandbox.confines_cgroups():
        # An agent makes its groups below its own, which must be one that the sandbox shows.
        for controller in "cpu", "memory":
            (sandbox.CGROUPS / controller / "cgroup.procs").write_text("0")

    with Soak(args.program, scratch, Workload(scratch)) as cluster:
        cluster.boot(agents=2)
        for name, settings in {**CRASHING, "steady": STEADY}.items():
            cluster.admit(name, settings)
        print(f"Soaking for {args.minutes} min, in {scratch}", file=sys.stderr)
        start, third = time.monotonic(), args.minutes * 60 / 3
        thirds = [watch(cluster, start + n * third) for n in (1, 2, 3)]

    failures = growth(thirds) + slackening(cluster.workload, start, third)
    if thirds[1][ROWS][0] < EVENTS_KEPT:
        failures.append("the event table was not full after the first third; run for longer")
    if not any(thirds[2][CGROUPS]):
        print("The agents had no cgroups here, and enforced the limit by measuring.")
    if failures:
        sys.exit("\n  ".join(["The soak failed:", *failures]))
    print("Nothing grew.")


if __name__ == "__main__":
    main()
