"""What health checks cost, and how exact they are."""

import os
import random
import signal
import time
from contextlib import closing

from bus import Bus
from footprint import overhead
from processes import cpu_time, wait_gone
from report import Measure, Samples
from systems import Check, Cluster
from systems.upkeep import Upkeep
from waiting import require, wait_for
from workload import Workload

HANG = Measure("hang to replacement, beyond the ideal", "ms", limit=50)
CHECKS_CPU = Measure("node CPU in 30 s with 200 checked", "ms", peer="nomad", limit=1 / 10)
CHECKS_RATE = Measure("checks answered by those 200", "/s", limit=198, is_floor=True)
STORM_RATE = Measure("checks answered in a storm", "/s", limit=2000, is_floor=True)
STORM_FAILURES = Measure("false failures in that storm", "", limit=0)

EVERY_SECOND = Check(period=1, timeout=1, failures=3)


def hang(cluster: Cluster, rounds: int) -> Samples:
    """How much later a hung app is replaced than its check's settings call for."""
    check, workload = EVERY_SECOND, cluster.workload
    ideal = (check.failures - 1) * check.period + check.timeout
    cluster.boot(agents=3)
    cluster.deploy_checked("hang", rounds, check)
    wait_until_checked(workload, rounds)
    samples = []
    for victim in workload.running("hang"):
        time.sleep(random.uniform(0, check.period))
        hung = time.monotonic()
        os.kill(victim.pid, signal.SIGUSR1)
        time.sleep(ideal + check.period + 0.2)  # our polling stays off the cores
        replaced = workload.replacement(victim, hung).time
        unanswered = workload.tallies()[int(victim.index)].first_unanswered
        require(hung < unanswered < replaced, f"{victim} left no check unanswered")
        samples.append(replaced - unanswered - ideal)
    return {HANG: samples}


def checks(cluster: Cluster, rounds: int) -> Samples:
    """The CPU time of all that runs 200 instances on one machine and checks each every second."""
    cluster.boot(agents=1)
    cluster.deploy_checked("checks", 200, EVERY_SECOND)
    wait_until_checked(cluster.workload, 200)
    time.sleep(3)  # for the work of starting them to end
    pids = overhead(cluster, "checks", 200)
    used, rates = [], []
    for _ in range(rounds):
        before = cpu_time(pids)
        rates.append(check_rate(cluster.workload, seconds=30))
        used.append(cpu_time(pids) - before)
    require(overhead(cluster, "checks", 200) == pids, "processes came or went meanwhile")
    return {CHECKS_CPU: used, CHECKS_RATE: rates}


def storm(upkeep: Upkeep, _rounds: int) -> Samples:
    """Over 2,000 checks a second on one machine, where a single failure kills."""
    workload = upkeep.workload
    upkeep.boot(agents=1)
    # The agent reports each failure at once, even one that is spared because the next check passes.
    bus = upkeep.enter_context(closing(Bus(upkeep.info["nats_url"])))
    bus.subscribe("dea.heartbeat")
    failed: dict[str, str] = {}

    def failed_indices() -> list[str]:
        for heartbeat in bus.payloads():
            for entry in heartbeat["droplets"]:
                if entry.get("condition", {}).get("condemned"):
                    failed[entry["instance"]] = str(entry["index"])
        return list(failed.values())

    upkeep.deploy_checked("storm", 200, Check(period=0.09, timeout=1, failures=1))
    wait_until_checked(workload, 200)
    rate = check_rate(workload, seconds=30)

    # One real failure shows that a false one would be seen, and leaves time for the last to be.
    control = workload.running("storm")[0]
    os.kill(control.pid, signal.SIGUSR1)
    wait_gone([control.pid])
    wait_for("the hung instance to fail", lambda: control.index in failed_indices())
    return {STORM_RATE: [rate], STORM_FAILURES: [len(failed) - 1]}


def wait_until_checked(workload: Workload, instances: int) -> None:
    wait_for(
        "each instance to answer a check",
        lambda: all(each.answered for each in workload.tallies()[:instances]),
    )


def check_rate(workload: Workload, seconds: float) -> float:
    """Waits that long, and returns how many checks a second the apps answered meanwhile."""

    def count() -> tuple[float, int]:
        return time.monotonic(), sum(each.answered for each in workload.tallies())

    began, before = count()
    time.sleep(seconds)
    ended, after = count()
    return (after - before) / (ended - began)
