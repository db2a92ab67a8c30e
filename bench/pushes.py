"""How long a push takes, and how much it sends."""

import os
import random
import shutil
import time
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

from meter import Meter
from report import Measure, Samples
from systems import Cluster
from systems.upkeep import Upkeep

# Files, and their bytes.
FOLDERS = [(10, 250_000), (20_000, 500_000_000)]
FILES_IN_A_FOLDER = 20

SUBMIT = Measure("push through the API to first process", "ms", peer="nomad", limit=1 / 4)


def submit(cluster: Cluster, rounds: int) -> Samples:
    """A new app's first API request to its process; upkeep also has to carry its package."""
    cluster.boot(agents=3)
    cluster.deploy("warm", 1)
    samples = []
    for number in range(rounds):
        send = cluster.submit(f"new{number}", 1)
        time.sleep(random.uniform(0.2, 0.4))
        began = time.monotonic()
        send()
        time.sleep(0.3)  # our polling stays off the cores
        samples.append(cluster.workload.wait_for_starts(f"new{number}", 1)[0].time - began)
    return {SUBMIT: samples}


def push(upkeep: Upkeep, _rounds: int) -> Samples:
    """A small folder and a large one: at first, with one file changed, and with none."""
    upkeep.boot(agents=1)
    upkeep.deploy("warm", 1)  # a new manager listens for a while before it acts
    samples: Samples = {}
    for files, size in FOLDERS:
        folder = upkeep.directory / f"push{files}"
        changing = fill(folder, files - 1, size)
        shutil.copy(upkeep.workload.program, folder)
        samples |= measure(upkeep, folder, f"{files:,} files, first")
        changing.write_bytes(changing.read_bytes()[::-1])
        samples |= measure(upkeep, folder, f"{files:,} files, one changed")
        samples |= measure(upkeep, folder, f"{files:,} files, none changed")
    return samples


def measure(upkeep: Upkeep, folder: Path, case: str) -> Samples:
    upkeep.wait_until_idle()
    os.sync()
    with closing(Meter(urlsplit(upkeep.info["api_url"]).port or 80)) as meter:
        began = time.monotonic()
        accepted = upkeep.push_folder(folder, f"http://127.0.0.1:{meter.port}")
        returned = time.monotonic()
        sent, received = meter.totals()
    # With no route it is ready once started. `push` goes on to watch that it stays up.
    ready = [start.time - began for start in upkeep.workload.starts(folder.name, began)]
    return {
        Measure(f"{case}: to accepted", "ms"): [accepted - began],
        Measure(f"{case}: to ready", "ms"): ready,
        Measure(f"{case}: to return", "ms"): [returned - began],
        Measure(f"{case}: sent", "KiB"): [sent],
        Measure(f"{case}: received", "KiB"): [received],
    }


def fill(folder: Path, files: int, size: int) -> Path:
    """Makes files of very unequal sizes, and returns the one of the median size.

    As among an app's dependencies, most are text, and one in five is compressed already.
    """
    dice = random.Random(0)
    words = [dice.randbytes(dice.randint(1, 6)).hex() for _ in range(1000)]
    frequencies = [1 / rank for rank in range(1, len(words) + 1)]
    text = " ".join(dice.choices(words, frequencies, k=2_000_000)).encode()
    weights = [dice.lognormvariate(0, 1.5) for _ in range(files)]
    scale = size / sum(weights)
    made = []
    for number, weight in enumerate(weights):
        length = min(round(weight * scale), len(text))
        start = dice.randint(0, len(text) - length)
        path = folder / f"module{number // FILES_IN_A_FOLDER}" / f"file{number}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text[start : start + length] if number % 5 else dice.randbytes(length))
        made.append((length, path))
    return sorted(made)[files // 2][1]
