"""How soon a lost agent's instances are replaced, and whether a live one is ever taken for lost."""

import json
import os
import random
import signal
import time
from collections import Counter

from checking import EVERY_SECOND
from processes import kill, running, tree, wait_gone
from report import Measure, Samples
from systems import Cluster
from systems.upkeep import Upkeep
from waiting import require, wait_for

LOSS = Measure("lost agent to all replaced", "s", peer="nomad", limit=1 / 4)
TUNED_LOSS = Measure("lost agent to all replaced, both tuned", "s", peer="nomad", limit=1 / 2)
BUSY_TIME = Measure("busy with those settings for", "s", limit=600, is_floor=True)
BUSY_STARTS = Measure("  instances started meanwhile", "")
FALSE_LOSSES = Measure("  agents falsely lost", "", limit=0)


def loss(cluster: Cluster, rounds: int) -> Samples:
    """One of three agents dies with all it runs, to the last replacement; defaults all round."""
    return {LOSS: lose_agents(cluster, rounds)}


def tuned(cluster: Cluster, rounds: int) -> Samples:
    """The same with short timeouts on both sides."""
    cluster.shorten_timeouts()
    return {TUNED_LOSS: lose_agents(cluster, rounds)}


def busy(upkeep: Upkeep, minutes: int) -> Samples:
    """False losses with those timeouts, on full cores and under churn; a round is a minute."""
    workload = upkeep.workload
    upkeep.shorten_timeouts()
    upkeep.boot(agents=3)
    upkeep.deploy_checked("steady", 200, EVERY_SECOND)
    for _ in range(os.cpu_count() or 1):
        spin = ["sh", "-c", "while :; do :; done"]
        upkeep.enter_context(running(spin, upkeep.directory / "spin.log"))

    def losses() -> int:
        events = json.loads(upkeep.status("health-manager", "/varz"))["events"]
        return int(events.get("agent_lost", 0))

    began, started, number = time.monotonic(), 0, 0
    while time.monotonic() < began + 60 * minutes:
        tag, number = f"churn{number}", number + 1
        upkeep.submit(tag, 100)()
        victims = workload.wait_for_starts(tag, 100)[:20]
        killed = time.monotonic()
        for victim in victims:
            os.kill(victim.pid, signal.SIGKILL)
        workload.wait_for_starts(tag, len(victims), killed)
        upkeep.delete(tag)
        wait_gone([each.pid for each in workload.running(tag)])
        started += len(workload.starts(tag))
    lasted, false_losses = time.monotonic() - began, losses()

    # One real loss, still under load, shows that a false one would have been counted.
    kill(tree(min(upkeep.agents().values())))
    wait_for("the killed agent to be lost", lambda: losses() > false_losses)
    return {BUSY_TIME: [lasted], BUSY_STARTS: [started], FALSE_LOSSES: [false_losses]}


def lose_agents(cluster: Cluster, rounds: int) -> list[float]:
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
    return samples
