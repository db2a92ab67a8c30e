"""What a large fleet costs its manager, and how fast that still heals it."""

import math
from dataclasses import replace
from pathlib import Path

from report import Measure, Samples
from scale.plot import Panel, plot
from scale.rig import MANAGER, NATS, Rig, Shape, another, repair_times
from systems.upkeep import Upkeep

LARGE = Shape("on agents", 100_000)
HUGE = Shape("pulsing each 5 s", 1_000_000, pulse=5, timeout=15)
SIZES = 10_000, 100_000, 250_000, 500_000, 1_000_000
PLOT = Path(__file__).resolve().parents[2] / "docs" / "growth.svg"
# A whole number of heartbeat periods.
WINDOW = 30
PATIENCE_AFTER_LOSS = 120
# The manager's default.
DROPLET_LOST = 30


def manager(upkeep: Upkeep, _rounds: int) -> Samples:
    """The manager's CPU, memory and speed with 100,000 instances, on our agents and on DEAs."""
    samples: Samples = {}
    for shape in LARGE, replace(LARGE, label="on DEAs", is_baseline=True):
        with another(upkeep) as installation, (rig := Rig(installation, shape)).running():
            rig.settle()
            steady = rig.cpu_shares(WINDOW)
            each = (rig.memory() - rig.idle_memory) / shape.instances
            with rig.churning():
                busy = rig.cpu_shares(WINDOW)
            for when, shares, limit in ("steady", steady, 0.5), ("with churn", busy, 1):
                name = f"{shape}: manager CPU {when}"
                samples[Measure(f"{name}, of a core", "%")] = [shares[MANAGER]]
                ratio = shares[MANAGER] / shares[NATS]
                samples[Measure(f"{name}, of nats-server's", "x", limit=limit)] = [ratio]
            samples[Measure(f"{shape}: manager RSS per instance", "B", limit=400)] = [each]
            samples |= repair_times(str(shape), rig.fleet.timings(), middle=1, tail=10)
            samples |= rig.audit()
    return samples


def million(upkeep: Upkeep, _rounds: int) -> Samples:
    """A million instances (pulse 5 s, timeout 15 s, no rate limit), and the loss of a tenth."""
    return hold(upkeep, HUGE)


def deas(upkeep: Upkeep, _rounds: int) -> Samples:
    """The same on baseline DEAs, whose instances are lost after 30 s."""
    return hold(upkeep, replace(HUGE, label="on DEAs", is_baseline=True))


def hold(upkeep: Upkeep, shape: Shape) -> Samples:
    samples: Samples = {}
    doomed, timeout = shape.agents // 10, DROPLET_LOST if shape.is_baseline else shape.timeout

    def note(name: str, unit: str, value: float, limit: float | None = None) -> None:
        samples[Measure(f"{shape}: {name}", unit, limit=limit)] = [value]

    rig = Rig(upkeep, shape)
    with rig.running(start_rate=shape.instances, start_burst=shape.instances):
        note("cold start to a trusted view", "s", rig.cold_start, limit=shape.timeout + 5)
        rig.settle()
        note("manager CPU steady, of a core", "%", rig.cpu_shares(WINDOW)[MANAGER], limit=25)
        note("manager RSS steady", "MB", rig.memory(), limit=500)
        with rig.churning():
            note("manager CPU with churn, of a core", "%", rig.cpu_shares(WINDOW)[MANAGER], 25)
        note("manager RSS after churn", "MB", rig.memory(), limit=500)
        samples |= repair_times(str(shape), rig.fleet.timings(), middle=None, tail=20)

        rig.say(f"silencing {doomed} agents")
        rig.fleet.silence(doomed)
        rig.await_repairs(timeout + PATIENCE_AFTER_LOSS)
        timings = rig.fleet.timings()
        # Detection is counted from when it is due, so a manager gains nothing by being late.
        first = (timings.silence_to_first_request or math.inf) - timeout
        last = math.inf if timings.unreplaced else timings.silence_to_last_start or math.inf
        loss = f"{doomed:,} agents lost"
        note(f"{loss}, timeout to the first START", "s", first)
        note(f"{loss}, timeout to the last placed", "s", last - timeout, limit=10)
        note("manager RSS at its peak", "MB", rig.peak_memory(), limit=500)
        note(f"{loss}, not replaced in {PATIENCE_AFTER_LOSS} s", "", timings.unreplaced, limit=0)
        return samples | rig.audit(lost_agents=doomed)


def growth(upkeep: Upkeep, _rounds: int) -> Samples:
    """The manager's CPU and memory by fleet size, paced as `million`. Draws docs/growth.svg."""
    samples: Samples = {}
    shares, resident = [], []
    for shape in (replace(HUGE, label="for the plot", instances=size) for size in SIZES):
        with another(upkeep) as installation, (rig := Rig(installation, shape)).running():
            rig.settle()
            shares.append(rig.cpu_shares(WINDOW))
            resident.append(rig.memory())
            samples[Measure(f"{shape}: manager CPU, of a core", "%")] = [shares[-1][MANAGER]]
            samples[Measure(f"{shape}: manager RSS", "MB")] = [resident[-1]]
            faults = sum(count for [count] in rig.audit().values())
            samples[Measure(f"{shape}: faults in the audit", "", limit=0)] = [faults]
    names = {"manager": MANAGER, "nats-server": NATS}
    cpu = {label: [100 * each[name] for each in shares] for label, name in names.items()}
    panels = [
        Panel("CPU, % of a core", cpu),
        Panel("Resident memory, MB", {"manager": [size / 1e6 for size in resident]}),
    ]
    PLOT.write_text(plot("Instances", SIZES, panels))
    return samples
