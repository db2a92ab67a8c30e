"""What it costs to start 200 instances, and to keep them."""

import os
import time

from processes import cpu_time, memory, reaped_cpu_time, tree
from report import Measure, Samples
from systems import Cluster, System
from systems.nomad import Nomad
from systems.upkeep import Upkeep
from waiting import require

NODE_MEMORY = Measure("node PSS with 200 instances", "MiB", peer="supervisord", limit=1)
NODE_START = Measure("0 to 200 instances", "ms", peer="supervisord", limit=1 / 2)
IDLE_CPU = Measure("cluster CPU in 30 s with 200 idle", "ms", peer="nomad", limit=1 / 3)


def node(system: System, _rounds: int) -> Samples:
    """Time to start 200 instances on one machine, and the memory of all that runs them."""
    system.boot(agents=1)
    system.deploy("node", 0)
    asked = time.monotonic()
    system.scale("node", 200)
    time.sleep(0.3)  # our polling stays off the cores
    started = system.workload.wait_for_starts("node", 200)[-1].time

    time.sleep(11)  # long enough for a full heartbeat, and for start-up garbage to go
    used = memory("Pss", overhead(system, "node", 200))
    return {NODE_MEMORY: [used], NODE_START: [started - asked]}


def idle(cluster: Cluster, rounds: int) -> Samples:
    """The CPU time of a whole cluster with 200 idle instances; Nomad has its logs off."""
    if isinstance(cluster, Nomad):
        cluster.keeps_logs = False
    cluster.boot(agents=3)
    cluster.deploy("idle", 200)
    apps = {each.pid for each in cluster.workload.wait_for_starts("idle", 200)}
    time.sleep(5)  # for the work of starting them to end
    require(apps < set(tree(os.getpid())), "the apps are not all our descendants")

    roots = {IDLE_CPU: [os.getpid()]}
    if isinstance(cluster, Upkeep):
        for process in cluster.processes.values():
            part = Measure(f"  of that, {process['role']}", "ms")
            roots.setdefault(part, []).append(process["pid"])

    def used(pids: list[int]) -> float:
        """Postgres's workers come and go, so those that have ended count too."""
        below = {pid for root in pids for pid in tree(root)} - apps - {os.getpid()}
        return cpu_time(below) + reaped_cpu_time(below)

    samples: Samples = {what: [] for what in roots}
    for _ in range(rounds):
        before = {what: used(pids) for what, pids in roots.items()}
        time.sleep(30)
        for what, pids in roots.items():
            samples[what].append(used(pids) - before[what])
    require({each.pid for each in cluster.workload.running("idle")} == apps, "apps came or went")
    return samples


def overhead(system: System, tag: str, instances: int) -> set[int]:
    """The only agent and all its descendants, but for the apps."""
    [agent] = system.agents().values()
    machine = set(tree(agent))
    apps = {each.pid for each in system.workload.running(tag)}
    is_whole = len(apps) == instances and apps < machine
    require(is_whole, f"the agent does not run exactly {instances} instances")
    return machine - apps
