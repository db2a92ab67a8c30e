"""How fast a large cluster with a long history answers an operator, and at what cost to healing."""

import math
import subprocess
import time
from statistics import median

from report import Measure, Samples
from scale.console import Console
from scale.rig import PER_APP, Rig, Shape, repair_times
from systems.upkeep import Upkeep
from waiting import require

SHAPE = Shape("with history", 100_000)
EVENTS = 1_000_000
BIG_APP_INSTANCES = 10_000
FAILING_APPS = 50
WINDOW = 30
LEAST_ROUNDS = 5
TARGET_MS = 300

# Each command or page, with words that its answer must have: "I do not know" would be quick too.
# `app-1` is ordinary and `big-1` is as large as an app may be. `failing-1` crashes whenever it
# starts, and has a fifth of all events. `too-large` fits no agent.
QUESTIONS = {
    "why": "failing-",
    "why app-1": " of 4",
    "why big-1": " of ",
    "why failing-1": "simulated instance has printed",
    "why too-large": "memory",
    "apps": "4/4",
    "app app-1": "simulated-",
    "app big-1": "simulated-",
    "events": "crashed",
    "events app-1": "crashed",
    "events failing-1": "crashed",
    "crashes failing-1": "status 1",
    "agents": "simulated-",
    "/console": "simulated-",
    "/console?find=simulated-39": "agents/simulated-39",
    "/console/apps": "app-1",
    "/console/apps?find=too-large": "apps/too-large",
    "/console/apps/app-1": "simulated-",
    "/console/apps/big-1": "simulated-",
    "/console/apps/big-1/logs": "simulated instance has printed",
    "/console/apps/failing-1": "status 1",
    "/console/apps/failing-1?window=168h": "status 1",
    "/console/apps/failing-1/logs": "simulated instance has printed",
    "/console/agents/simulated-1": "app-",
}


def answers(upkeep: Upkeep, _rounds: int) -> Samples:
    """Commands and console pages with 100,000 instances and a million events, during churn."""
    rig = Rig(upkeep, SHAPE)
    rig.clone("big", apps=1, instances=BIG_APP_INSTANCES)
    rig.clone("failing", apps=FAILING_APPS)
    rig.database.reserve_events(EVENTS)
    with rig.running(events_kept=2 * EVENTS):
        make_history(rig, EVENTS)
        with rig.churning():
            time.sleep(WINDOW)
        alone = rig.fleet.timings()
        with rig.churning():
            samples = ask_continuously(rig)
        asked = rig.fleet.timings()
        require(rig.database.count_events() >= EVENTS, "the manager did not keep the events")
        samples |= repair_times("left alone", alone, middle=1, tail=10)
        samples |= repair_times("being asked", asked, middle=1, tail=10)
        slowed = median(asked.exit_to_request) / median(alone.exit_to_request)
        samples[Measure("median exit to START being asked, of that left alone", "x")] = [slowed]
        return samples | rig.audit(failing=FAILING_APPS * PER_APP)


def make_history(rig: Rig, events: int) -> None:
    """Brings about real trouble, and fills the past with copies of the events that it causes."""
    source = ["--path", str(rig.upkeep.workload.package), "--command", "true"]
    rig.upkeep.cli("push", "too-large", *source, "--memory", "900G", "--no-route", "--no-wait")
    rig.fleet.break_apps(rig.database.app_ids("failing"))
    with rig.churning():
        time.sleep(10)
    rig.database.backfill_events(events, noisy="failing-1")
    rig.wait_until_counted(rig.shape.instances - FAILING_APPS * PER_APP)
    rig.say(f"{rig.database.count_events():,} events")


def ask_continuously(rig: Rig) -> Samples:
    """One question after another. One that fails counts as never answered."""
    console = Console(rig.upkeep)

    def time_of(question: str) -> float:
        began = time.monotonic()
        try:
            is_page = question.startswith("/")
            answer = console.get(question) if is_page else rig.upkeep.cli(*question.split())
            took = time.monotonic() - began
            require(QUESTIONS[question] in answer, f"unexpected answer: {answer[:500]}")
        except (RuntimeError, OSError, subprocess.TimeoutExpired) as error:
            rig.say(f"{question}: {error}")
            return math.inf
        return took

    times: dict[str, list[float]] = {question: [] for question in QUESTIONS}
    end, rounds = time.monotonic() + WINDOW, 0
    while rounds < LEAST_ROUNDS or time.monotonic() < end:
        rounds += 1
        for question, so_far in times.items():
            if math.inf not in so_far:
                so_far.append(time_of(question))
    samples = {Measure(name, "ms", limit=TARGET_MS): each for name, each in times.items()}
    worst = max(map(max, times.values()))
    return samples | {Measure("the slowest of all those", "ms", limit=TARGET_MS): [worst]}
