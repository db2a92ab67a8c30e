"""Every interface once, at a usual size and at ten times that. It is for finding the worst gap."""

import json
import os
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from subprocess import PIPE, Popen
from threading import Timer

from report import Measure, Samples
from scale import commands, endpoints
from scale.answers import FAILING_APPS, make_history
from scale.rig import CONTROLLER, MANAGER, Rig, Shape, another
from systems.upkeep import Upkeep
from waiting import require, wait_for

INSTANCES = 10_000, 100_000
# Apps of each of these sizes have a tenth of the instances.
APP_SIZES = 1, 2, 10, 50, 250
EVENTS_EACH = 10
REAL_INSTANCES = 20, 200
APPS_IN_A_MANIFEST = 10, 100
PACKAGE_BYTES = 10_000_000, 100_000_000
LINES_A_SECOND = 5_000, 50_000
SECONDS_OF_CHATTER = 3
ROUNDS = 1, 2, 3
UNPACED = {"min_healthy": "0s", "max_parallel": "100%"}
CHATTER = """import sys, time
for tick in range({seconds} * 100):
    print(*(f"{{tick}} {{'.' * 60}}" for _ in range({lines} // 100)), sep="\\n", flush=True)
    time.sleep(0.01)
print("last", time.monotonic(), flush=True)
time.sleep(1000)"""


def wide(upkeep: Upkeep, _rounds: int) -> Samples:
    """Every command, API route and status page, downloads and `logs -f`, each at two sizes."""
    upkeep.boot(agents=1)
    commands.require_all_listed(upkeep)
    endpoints.require_all_listed(upkeep)
    samples: Samples = {}
    for part, sizes in (on_a_fleet, INSTANCES), (on_real_agents, REAL_INSTANCES):
        for size in sizes:
            with another(upkeep) as cluster:
                samples |= part(cluster, size)
    for size in APPS_IN_A_MANIFEST:
        samples |= on_this_machine(upkeep, size)
    for size in PACKAGE_BYTES:
        samples[Measure(f"download of {size // 10**6} MB", "ms")] = downloads(upkeep, size)
    for lines in LINES_A_SECOND:
        samples |= follow(upkeep, lines)
    return samples


def on_a_fleet(cluster: Upkeep, size: int) -> Samples:
    """Unlike the fleets that the manager is tuned on, no two of its apps are alike."""
    rig, label = Rig(cluster, Shape("instances", size, zones=3)), f"{size:,} instances"
    rig.clone("big", apps=1, instances=size // 10)
    rig.clone("failing", apps=FAILING_APPS)
    for instances in APP_SIZES:
        rig.clone(f"of-{instances}", apps=size // 10 // instances, instances=instances)
    rig.fill()
    rig.database.assort_apps()
    rig.database.reserve_events(size * EVENTS_EACH)
    folder = shutil.copytree(cluster.workload.package, cluster.directory / "changed")
    (folder / "news").touch()
    with rig.running(start_rate=size, start_burst=size, events_kept=2 * size * EVENTS_EACH):
        make_history(rig, size * EVENTS_EACH)
        run = partial(commands.run, cluster, folder=folder)
        samples = (
            in_rounds(label, commands.ON_A_FLEET, run)
            | in_rounds(label, endpoints.ON_A_FLEET, partial(endpoints.call, cluster))
            | in_rounds(f"{label}, vmc", endpoints.OF_VMC, partial(endpoints.call_vmc, cluster))
            | status_pages(cluster, label, MANAGER, CONTROLLER)
        )
        rig.fleet.silence(rig.shape.agents * 2 // 3)
        wait_for("the brake", lambda: json.loads(cluster.call("GET", "/status"))["silent_agents"])
        return samples | in_rounds(f"{label}, outage", commands.IN_AN_OUTAGE, run, ROUNDS[:1])


def on_real_agents(cluster: Upkeep, size: int) -> Samples:
    label, canary = f"{size} real instances", cluster.directory / "canary.yml"
    cluster.boot(agents=3)
    cluster.deploy_with("real", size, rollout=UNPACED)
    spec = json.loads((cluster.directory / "real.yml").read_text())
    canary.write_text(json.dumps(spec | {"env": {"A": "1"}, "rollout": UNPACED | {"canaries": 1}}))
    run = partial(commands.run, cluster, folder=cluster.workload.package, canary=canary)
    pages = status_pages(cluster, label, "agent-1", "router")
    return pages | in_rounds(label, commands.ON_REAL_AGENTS, run, rounds=ROUNDS[:1])


def on_this_machine(upkeep: Upkeep, apps: int) -> Samples:
    manifest = upkeep.directory / f"manifest{apps}.yml"
    app = {"command": "true", "memory": "64M", "env": {f"K{n}": "v" for n in range(20)}}
    manifest.write_text(
        json.dumps({"applications": [app | {"name": f"app-{n}"} for n in range(apps)]})
    )
    paths = {"cluster": upkeep.directory / "cluster", "folder": upkeep.directory / f"init{apps}"}
    run = partial(commands.run, upkeep, manifest=manifest, **paths)
    return in_rounds(f"{apps} apps in a file", commands.ON_THIS_MACHINE, run)


def in_rounds(
    label: str, steps: Sequence[str], take: Callable[[str], None], rounds: Sequence[int] = ROUNDS
) -> Samples:
    """In their order, as each may need the one before."""
    times: dict[str, list[float]] = {step: [] for step in steps}
    for turn in rounds:
        for step in steps:
            times[step].append(took(partial(take, step.replace("#", str(turn)))))
    return {Measure(f"{label}: {step[:48]}", "ms"): each for step, each in times.items()}


def status_pages(cluster: Upkeep, label: str, *daemons: str) -> Samples:
    return {
        Measure(f"{label}: {daemon} {page}", "ms"): [
            took(partial(cluster.status, daemon, page)) for _ in ROUNDS
        ]
        for daemon in daemons
        for page in ("/varz", "/metrics")
    }


def took(call: Callable[[], object]) -> float:
    began = time.monotonic()
    call()
    return time.monotonic() - began


def downloads(upkeep: Upkeep, size: int) -> list[float]:
    folder = upkeep.directory / f"bytes{size}"
    folder.mkdir()
    (folder / "noise").write_bytes(os.urandom(size))
    flags = ["--path", str(folder), "--command", "true", "--instances", "0", "--no-route"]
    upkeep.cli("push", folder.name, *flags, "--no-wait")
    [release] = json.loads(upkeep.cli("releases", folder.name, "--json"))

    def download() -> None:
        with upkeep.open("GET", f"/packages/{release['package']}") as response:
            chunks = iter(partial(response.read, 1 << 20), b"")
            require(sum(map(len, chunks)) >= size, "the download is short")

    return [took(download) for _ in ROUNDS]


def follow(upkeep: Upkeep, lines: int) -> Samples:
    folder = upkeep.directory / f"chatty{lines}"
    folder.mkdir()
    (folder / "chat.py").write_text(CHATTER.format(seconds=SECONDS_OF_CHATTER, lines=lines))
    flags = ["--path", str(folder), "--command", "sleep 1; exec python3 chat.py", "--no-route"]
    upkeep.cli("push", folder.name, *flags, "--no-wait")
    env = os.environ | {"UPKEEP_API": upkeep.info["api_url"], "UPKEEP_TOKEN": upkeep.info["token"]}
    follower = Popen([upkeep.program, "logs", "-f", folder.name], env=env, stdout=PIPE, text=True)
    with follower, ExitStack() as stack:
        stack.callback(follower.terminate)
        deadline = Timer(60, follower.terminate)
        deadline.start()
        stack.callback(deadline.cancel)
        for seen, line in enumerate(follower.stdout or []):
            if " last " in line:
                behind = time.monotonic() - float(line.split()[-1])
                lost = abs(lines * SECONDS_OF_CHATTER - seen)
                return {
                    Measure(f"logs -f at {lines:,} lines a second: last line", "ms"): [behind],
                    Measure(f"logs -f at {lines:,} lines a second: lost", "", limit=0): [lost],
                }
    raise RuntimeError("`upkeep logs -f` never showed the last line")
