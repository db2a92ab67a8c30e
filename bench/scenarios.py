"""What is measured. Each scenario runs on one system at a time, and returns its samples."""

import os
import random
import signal
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from bus import Bus
from processes import cpu_time, kill, memory, tree, wait_gone
from pushes import push
from report import Measure, Samples
from scale.answers import answers
from scale.costs import growth, manager, million
from systems import Check, Cluster, System
from systems.upkeep import Upkeep
from traffic import router
from waiting import require, wait_for
from workload import Start, Workload

CRASH = Measure("kill -9 to replacement", "ms", peer="nomad", limit=1 / 5)
LOSS = Measure("lost agent to all replaced", "s", peer="nomad", limit=1 / 4)
NODE_MEMORY = Measure("node PSS with 200 instances", "MiB", peer="supervisord", limit=1)
NODE_START = Measure("0 to 200 instances", "ms", peer="supervisord")
HANG = Measure("hang to replacement, beyond the ideal", "ms", limit=50)
CHECKS_CPU = Measure("node CPU in 30 s with 200 checked", "ms", peer="nomad", limit=1 / 10)
CHECKS_RATE = Measure("checks answered by those 200", "/s", limit=198, is_floor=True)
STORM_RATE = Measure("checks answered in a storm", "/s", limit=2000, is_floor=True)
STORM_FAILURES = Measure("false failures in that storm", "", limit=0)

EVERY_SECOND = Check(period=1, timeout=1, failures=3)


def crash(system: System, rounds: int) -> Samples:
    """kill -9 to the replacement process; the peers are tuned to restart at once."""
    system.boot(agents=3)
    # A different index each round, or upkeep would rightly take it to be flapping.
    system.deploy("crash", rounds, restart_at_once=True)
    samples = []
    for victim in system.workload.wait_for_starts("crash", rounds):
        time.sleep(random.uniform(0.3, 1.3))  # a random phase of every system's timers
        killed = time.monotonic()
        os.kill(victim.pid, signal.SIGKILL)
        time.sleep(0.2)  # our polling stays off the cores that the restart needs
        samples.append(replacement(system.workload, victim, killed).time - killed)
    return {CRASH: samples}


def loss(cluster: Cluster, rounds: int) -> Samples:
    """One of three agents dies with all it runs, to the last replacement; defaults all round."""
    cluster.boot(agents=3)
    samples = []
    for number in range(rounds):
        tag = f"loss{number}"
        cluster.deploy(tag, 15)
        instances = cluster.workload.wait_for_starts(tag, 15)
        [(agent, _)] = Counter(each.agent for each in instances).most_common(1)
        lost = [each for each in instances if each.agent == agent]
        time.sleep(random.uniform(0, 3))

        machine = tree(cluster.agents()[agent])
        require(all(each.pid in machine for each in lost), f"{agent} is not its apps' ancestor")
        killed = time.monotonic()
        kill(machine)  # the agent first, so that it cannot report the rest
        replacements = cluster.workload.wait_for_starts(tag, len(lost), killed)
        indices = {each.index for each in replacements}
        require(indices == {each.index for each in lost}, "the wrong instances were started")
        samples.append(replacements[-1].time - killed)

        if number + 1 < rounds:
            cluster.delete(tag)
            wait_gone([each.pid for each in cluster.workload.running(tag)])
            cluster.revive(agent)
    return {LOSS: samples}


def node(system: System, _rounds: int) -> Samples:
    """Time to start 200 instances on one machine, and the memory of all that runs them."""
    system.boot(agents=1)
    system.deploy("node", 0)
    asked = time.monotonic()
    system.scale("node", 200)
    started = system.workload.wait_for_starts("node", 200)[-1].time

    time.sleep(11)  # long enough for a full heartbeat, and for start-up garbage to go
    used = memory("Pss", overhead(system, "node", 200))
    return {NODE_MEMORY: [used], NODE_START: [started - asked]}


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
        replaced = replacement(workload, victim, hung).time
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


def replacement(workload: Workload, victim: Start, since: float) -> Start:
    starts = workload.wait_for_starts(victim.tag, 1, since)
    require([each.index for each in starts] == [victim.index], f"{starts} came for {victim}")
    return starts[0]


def overhead(system: System, tag: str, instances: int) -> set[int]:
    """The only agent and all its descendants, but for the apps."""
    [agent] = system.agents().values()
    machine = set(tree(agent))
    apps = {each.pid for each in system.workload.running(tag)}
    is_whole = len(apps) == instances and apps < machine
    require(is_whole, f"the agent does not run exactly {instances} instances")
    return machine - apps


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


@dataclass(frozen=True)
class Scenario:
    run: Callable[[Any, int], Samples]
    systems: tuple[str, ...]
    rounds: int
    boots_each_round: bool = False
    """Memory is only comparable on a system that has done nothing else."""
    needs_fleet: bool = False


SCENARIOS = {
    "crash": Scenario(crash, ("upkeep", "nomad", "supervisord"), rounds=20),
    "loss": Scenario(loss, ("upkeep", "nomad"), rounds=5),
    "node": Scenario(node, ("upkeep", "supervisord"), rounds=3, boots_each_round=True),
    "hang": Scenario(hang, ("upkeep", "nomad"), rounds=10),
    "checks": Scenario(checks, ("upkeep", "nomad"), rounds=1),
    "storm": Scenario(storm, ("upkeep",), rounds=1, boots_each_round=True),
    "router": Scenario(router, ("upkeep", "traefik", "nginx"), rounds=3),
    "push": Scenario(push, ("upkeep",), rounds=3, boots_each_round=True),
    "answers": Scenario(answers, ("upkeep",), rounds=1, boots_each_round=True, needs_fleet=True),
    "manager": Scenario(manager, ("upkeep",), rounds=1, boots_each_round=True, needs_fleet=True),
    "million": Scenario(million, ("upkeep",), rounds=1, boots_each_round=True, needs_fleet=True),
    "growth": Scenario(growth, ("upkeep",), rounds=1, boots_each_round=True, needs_fleet=True),
}
