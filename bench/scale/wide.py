"""Every interface once, at a usual size and at ten times that. It is for finding the worst gap."""

import json
import os
import time
import urllib.request
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from subprocess import PIPE, Popen
from threading import Timer

from report import Measure, Samples
from scale.rig import CONTROLLER, MANAGER, Rig, Shape, another
from systems.upkeep import Upkeep
from waiting import require

INSTANCES = 10_000, 100_000
PACKAGE_BYTES = 10_000_000, 100_000_000
LINES_A_SECOND = 5_000, 50_000
SECONDS_OF_CHATTER = 3
ROUNDS = 3
# Each is one call of the API, or a few. `N` is the round, so that no change is a repeat.
COMMANDS = [
    *("apps", "apps --json", "app app-1", "agents", "routes", "status", "why", "why app-1"),
    *("events", "events app-1", "events --bus", "crashes app-1", "releases app-1", "logs app-1"),
    *("env app-1", "secret list app-1", "binding list", "token list", "user list", "doctor"),
    *("notifications", "rebalance --dry-run", "retry", "retry app-1"),
    *("scale app-1N 5", "stop app-2N", "start app-2N", "restart app-3N", "env app-4N A=1"),
    *("map app-5N N.example", "unmap app-5N N.example", "pause app-6N", "resume app-6N"),
    *("token create t-N", "token revoke t-N", "delete app-7N --yes"),
]
CHATTER = """import sys, time
for tick in range({seconds} * 100):
    print(*(f"{{tick}} {{'.' * 60}}" for _ in range({lines} // 100)), sep="\\n", flush=True)
    time.sleep(0.01)
print("last", time.monotonic(), flush=True)
time.sleep(1000)"""


def wide(upkeep: Upkeep, _rounds: int) -> Samples:
    """Commands, status pages, downloads and `logs -f`, each at two sizes."""
    samples: Samples = {}
    for size in INSTANCES:
        with another(upkeep) as cluster, Rig(cluster, Shape("instances", size)).running():
            for command in COMMANDS:
                calls = [partial(cluster.cli, *words(command, n)) for n in range(ROUNDS)]
                samples[Measure(f"{size:,} instances: {command}", "ms")] = list(map(took, calls))
            for daemon in MANAGER, CONTROLLER, "router":
                for page in "/varz", "/metrics":
                    times = [took(partial(cluster.status, daemon, page)) for _ in range(ROUNDS)]
                    samples[Measure(f"{size:,} instances: {daemon} {page}", "ms")] = times
    upkeep.boot(agents=1)
    for size in PACKAGE_BYTES:
        samples[Measure(f"download of {size // 10**6} MB", "ms")] = downloads(upkeep, size)
    for lines in LINES_A_SECOND:
        samples |= follow(upkeep, lines)
    return samples


def words(command: str, round_number: int) -> list[str]:
    return command.replace("N", str(round_number)).split()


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
    url = f"{upkeep.info['api_url']}/api/v1/packages/{release['package']}"
    login = {"Authorization": f"Bearer {upkeep.info['token']}"}

    def download() -> None:
        with urllib.request.urlopen(urllib.request.Request(url, headers=login)) as response:
            chunks = iter(partial(response.read, 1 << 20), b"")
            require(sum(map(len, chunks)) >= size, "the download is short")

    return [took(download) for _ in range(ROUNDS)]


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
