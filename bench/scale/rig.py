"""A real cluster with a simulated fleet, and the means to check that the two agree."""

import json
import math
import os
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from processes import cpu_time, memory, peak_memory, wait_gone
from report import Measure, Samples
from scale.database import Database
from scale.generator import Generator, Timings, generating
from systems.upkeep import Upkeep
from waiting import wait_for

MANAGER, CONTROLLER, NATS = "health-manager", "cloud-controller", "nats"
PER_APP = 4
PER_AGENT = 100
HEARTBEAT_PERIOD = 10
# Of all instances, each second.
CHURN = 0.001
RECEIVED = {
    "heartbeats": "heartbeat_msgs_received_total",
    "pulses": "pulse_msgs_received_total",
    "exits": "droplet_exited_msgs_received_total",
}


@dataclass(frozen=True)
class Shape:
    label: str
    """Begins the name of each of its rows."""
    instances: int
    is_baseline: bool = False
    pulse: int = 1
    timeout: int = 5
    zones: int = 0

    @property
    def agents(self) -> int:
        return self.instances // PER_AGENT

    def __str__(self) -> str:
        return f"{self.instances:,} {self.label}"


class Rig:
    """Add any special apps through `clone`, and then enter `running`."""

    fleet: Generator
    cold_start: float
    """From the manager's start until it leads, trusts its view and counts every instance."""

    def __init__(self, upkeep: Upkeep, shape: Shape) -> None:
        self.upkeep, self.shape = upkeep, shape
        upkeep.boot(agents=0)
        upkeep.deploy("template", 0)
        self.database = Database(upkeep.info["database_url"])
        self.idle_memory = self.memory()
        self._apps: list[str] = []
        self._unassigned = shape.instances
        # A manager that saw the apps before their instances would set about starting them all, so
        # a new one joins a fleet that is already whole, as after an upgrade.
        os.kill(self._pid(MANAGER), signal.SIGTERM)
        wait_gone([self._pid(MANAGER)])

    def clone(self, prefix: str, apps: int, instances: int = PER_APP) -> None:
        self._apps += self.database.clone("template", prefix, apps, instances)
        self._unassigned -= apps * instances

    def fill(self) -> None:
        """Makes up the rest with ordinary apps."""
        self.clone("app", self._unassigned // PER_APP)

    @contextmanager
    def running(self, **manager_settings: object) -> Iterator[None]:
        shape = self.shape
        if self._unassigned:
            self.fill()
        apps = self.upkeep.directory / "apps"
        apps.write_text("\n".join(self._apps))
        flags = [f"--apps={apps}", f"--cluster={self.database.cluster_id()}"]
        flags += [f"--agents={shape.agents}", f"--pulse={shape.pulse}s"]
        flags += ["--baseline"] * shape.is_baseline
        flags += [f"--zones={shape.zones}"] * bool(shape.zones)
        with generating(self.upkeep.info["nats_url"], flags) as self.fleet:
            began = time.monotonic()
            self.upkeep.revive(MANAGER, agent_timeout=f"{shape.timeout}s", **manager_settings)
            self.wait_until_counted(shape.instances)
            self.cold_start = time.monotonic() - began
            self.say(f"trusted after {self.cold_start:.1f} s")
            self._unheard_at_first = self._unheard()
            yield

    def wait_until_counted(self, least: int) -> None:
        def is_counted() -> bool:
            # A standby has no figure of that name.
            figures = self.metrics()
            return bool(figures["view_trusted"]) and figures.get("ready_instances", 0) >= least

        wait_for(f"the manager to count {least} instances", is_counted, timeout=180, every=0.5)

    def settle(self) -> None:
        """Until every agent has sent a list since the manager's first, and repeats it."""
        time.sleep(2 * HEARTBEAT_PERIOD + 1)

    def metrics(self) -> dict[str, float]:
        lines = self.upkeep.status(MANAGER, "/metrics").decode().splitlines()
        pairs = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {name.removeprefix("upkeep_manager_"): float(value) for name, value in pairs}

    def memory(self) -> int:
        return memory("Rss", [self._pid(MANAGER)])

    def peak_memory(self) -> int:
        return peak_memory(self._pid(MANAGER))

    def cpu_shares(self, seconds: float) -> dict[str, float]:
        """Waits that long, and gives the share of a core that each process took meanwhile."""
        pids = {name: self._pid(name) for name in (MANAGER, NATS, CONTROLLER)}
        pids["generator"] = self.fleet.pid
        began, before = time.monotonic(), {name: cpu_time([pid]) for name, pid in pids.items()}
        time.sleep(seconds)
        took = time.monotonic() - began
        shares = {name: (cpu_time([pid]) - before[name]) / took for name, pid in pids.items()}
        self.say(", ".join(f"{name} {share:.1%}" for name, share in shares.items()))
        return shares

    @contextmanager
    def churning(self) -> Iterator[None]:
        """Ends once all that crashed is replaced, or after 90 s more. Resets `fleet.timings`."""
        self.fleet.timings()
        self.fleet.churn(CHURN * self.shape.instances)
        yield
        self.fleet.churn(0)
        self.await_repairs(90)

    def await_repairs(self, seconds: float) -> None:
        """A cluster that falls behind is a result, and `fleet.timings` shows it."""
        with suppress(TimeoutError):
            wait_for("repairs", lambda: not self.fleet.counts()["unreplaced"], seconds, 0.2)

    def audit(self, lost_agents: int = 0, failing: int = 0) -> Samples:
        """Compares the manager's figures with what was sent. `failing` instances may be down."""
        shape = self.shape
        with suppress(TimeoutError):  # it shows as a miscount
            self.wait_until_counted(shape.instances - failing)
        unheard = self._unheard()
        unheard.subtract(self._unheard_at_first)
        figures, counts = self.metrics(), self.fleet.counts()
        varz = json.loads(self.upkeep.status(MANAGER, "/varz"))
        self.say(f"the generator counts {counts}")

        def excess(found: float, least: float, leeway: float = 0) -> float:
            return max(least - found, found - least - leeway, 0)

        agents = 0 if shape.is_baseline else shape.agents - lost_agents
        crashes = figures['events_total{kind="crashed"}']
        miscounts = {
            "instances": excess(varz["running_instances"], shape.instances - failing, failing),
            "agents": excess(varz["live_agents"], agents),
            "crashes": excess(crashes, counts["crashed"], math.inf if failing else 0),
            "extras": varz["extra_instances"],
            "unreadable messages": varz["bad_msgs_received"],
        }
        needless = {
            name: counts[name] for name in ("needless_requests", "needless_starts", "stops")
        }
        # A DEA is not lost as a whole, but each of its instances is.
        due = (0, lost_agents * PER_AGENT) if shape.is_baseline else (lost_agents, 0)
        losses = {
            "agents": max(figures['events_total{kind="agent_lost"}'] - due[0], 0),
            "instances": max(figures['starts_total{reason="instance_silent"}'] - due[1], 0),
        }
        dropped = {name: abs(count) for name, count in unheard.items()}
        for name in MANAGER, CONTROLLER:
            dropped[name] = json.loads(self.upkeep.status(name, "/varz"))["bus_overruns"]
        samples: Samples = {}
        for name, faults in (
            ("miscounted by the manager", miscounts),
            ("needless starts and stops", needless),
            ("false losses", losses),
            ("dropped messages", dropped),
        ):
            if any(faults.values()):
                self.say(f"{name}: {faults}")
            samples[Measure(f"{shape}: {name}", "", limit=0)] = [sum(faults.values())]
        return samples

    def say(self, news: str) -> None:
        print(f"  {self.shape}: {news}", file=sys.stderr)

    def _unheard(self) -> Counter[str]:
        """What the fleet has sent and this manager has not received, once nothing is on its way."""
        with self.fleet.holding() as sent:
            readings: list[list[float]] = []

            def has_read_all() -> bool:
                figures = self.metrics()
                readings.append([figures[name] for name in RECEIVED.values()])
                return readings[-2:-1] == readings[-1:]

            wait_for("the manager to read its backlog", has_read_all, every=0.2)
        pairs = zip(RECEIVED, readings[-1], strict=True)
        unheard = {kind: sent[kind] - int(received) for kind, received in pairs}
        return Counter({**unheard, "the generator's": sent["mishaps"]})

    def _pid(self, name: str) -> int:
        return int(self.upkeep.processes[name]["pid"])


def another(upkeep: Upkeep) -> Upkeep:
    """A second installation, as memory is only comparable on one that has done nothing else."""
    directory = Path(tempfile.mkdtemp(dir=upkeep.directory))
    directory.chmod(0o755)
    return Upkeep(upkeep.program, directory, upkeep.workload)


def repair_times(label: str, timings: Timings, middle: float | None, tail: float) -> Samples:
    """With the targets for the median and the 99th percentile, in milliseconds."""
    starts = timings.exit_to_start + [math.inf] * timings.unreplaced
    requests = timings.exit_to_request + [math.inf] * (len(starts) - len(timings.exit_to_request))
    return {
        Measure(f"{label}: crashes left unrepaired", "", limit=0): [timings.unreplaced],
        Measure(f"{label}: exit to START, median", "ms", limit=middle): [median(requests)],
        Measure(f"{label}: exit to START, p99", "ms", limit=tail): [p99(requests)],
        Measure(f"{label}: exit to the agent's start, median", "ms"): [median(starts)],
        Measure(f"{label}: exit to the agent's start, p99", "ms"): [p99(starts)],
        Measure(f"{label}: the generator's worst lag", "ms"): [timings.lag],
    }


def p99(samples: Sequence[float]) -> float:
    return sorted(samples)[math.ceil(0.99 * len(samples)) - 1]
