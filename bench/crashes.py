"""How soon a killed process is replaced."""

import os
import random
import shutil
import signal
import time
from statistics import median

from pushes import fill
from report import Measure, Samples
from systems import System
from systems.upkeep import Upkeep
from workload import Start, Workload

CRASH = Measure("kill -9 to replacement", "ms", peer="nomad", limit=1 / 10)
CRASH_TAIL = Measure("kill -9 to replacement, p99", "ms", peer="nomad", limit=1, percentile=99)
TINY = Measure("kill -9 of a tiny app", "ms")
LARGE = Measure("kill -9 of a 200 MB app", "ms")
LARGE_TO_TINY = Measure("  of the tiny app's", "x", limit=2)
LARGE_AGAIN = Measure("  at once after another, with no spare copy", "ms")


def crash(system: System, rounds: int) -> Samples:
    """kill -9 to the replacement process; the peers are tuned to restart at once."""
    system.boot(agents=3)
    # A different index each round, or upkeep would rightly take it to be flapping.
    system.deploy("crash", rounds, restart_at_once=True)
    samples = []
    for victim in system.workload.wait_for_starts("crash", rounds):
        time.sleep(random.uniform(0, 0.2))  # to drift through the phases of every system's timers
        samples.append(time_to_replace(system.workload, victim))
    return {CRASH: samples, CRASH_TAIL: samples}


def large(upkeep: Upkeep, rounds: int) -> Samples:
    """The same for 200 MB in 20,000 files, in turns with a tiny app on the same agent."""
    workload = upkeep.workload
    upkeep.boot(agents=1)
    # Each index can crash twice before it has to wait, and one crash is kept for the end.
    instances = rounds // 2 + 1
    upkeep.deploy("tiny", instances)
    folder = upkeep.directory / "large"
    fill(folder, 20_000 - 1, 200_000_000)
    shutil.copy(workload.program, folder)
    upkeep.deploy_folder(folder, instances)

    def kill(tag: str) -> float:
        return time_to_replace(workload, workload.running(tag)[0])  # the oldest

    samples: Samples = {TINY: [], LARGE: []}
    for _ in range(rounds):
        for measure, tag in (TINY, "tiny"), (LARGE, "large"):
            upkeep.wait_until_idle()
            samples[measure].append(kill(tag))
    ratio = median(samples[LARGE]) / median(samples[TINY])
    return samples | {LARGE_TO_TINY: [ratio], LARGE_AGAIN: [kill("large")]}


def time_to_replace(workload: Workload, victim: Start) -> float:
    killed = time.monotonic()
    os.kill(victim.pid, signal.SIGKILL)
    time.sleep(0.15)  # our polling stays off the cores that the restart needs
    return workload.replacement(victim, killed).time - killed
