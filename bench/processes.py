"""Processes as /proc shows them."""

import os
import signal
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from waiting import wait_for


def _stat(pid: int) -> list[str]:
    """The fields from the third on."""
    return Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()


def parent(pid: int) -> int | None:
    """None once the process is dead."""
    try:
        state, ppid, *_ = _stat(pid)
    except (OSError, IndexError):
        return None
    return None if state in "ZX" else int(ppid)


def alive(pid: int) -> bool:
    return parent(pid) is not None


def tree(root: int) -> list[int]:
    """`root` and its live descendants, parents first."""
    children = defaultdict(list)
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        children[parent(pid)].append(pid)
    pids = [root]
    for pid in pids:
        pids.extend(children[pid])
    return pids


def kill(pids: Sequence[int]) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    wait_gone(pids)


def wait_gone(pids: Sequence[int]) -> None:
    wait_for("processes to exit", lambda: not any(map(alive, pids)))


def memory(kind: str, pids: Iterable[int]) -> int:
    """Bytes of `Rss` or `Pss`. The second counts shared pages once, so it can be summed."""
    rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines() for pid in pids)
    lines = (line for rollup in rollups for line in rollup if line.startswith(f"{kind}:"))
    return 1024 * sum(int(line.split()[1]) for line in lines)


def peak_memory(pid: int) -> int:
    """The most that has been resident, in bytes."""
    return 1024 * int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])


def cpu_time(pids: Iterable[int]) -> float:
    """Seconds, user and system. /proc would round each process down to a clock tick."""
    # The id that clock_getcpuclockid(3) gives, which Python does not wrap.
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)


def reaped_cpu_time(pids: Iterable[int]) -> float:
    """The same for their children that have ended, which only /proc tells."""
    return sum(int(ticks) for pid in pids for ticks in _stat(pid)[13:15]) / os.sysconf("SC_CLK_TCK")


@contextmanager
def running(
    command: Sequence[str | Path], log: Path, env: Mapping[str, str] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs `command` until the block ends, and shows the end of its log if the block fails."""
    with log.open("ab") as output:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=env
        )
    try:
        yield process
    except Exception:
        show_tail(log)
        raise
    finally:
        if process.poll() is None:
            kill(tree(process.pid))
            process.wait()


def show_tail(log: Path) -> None:
    lines = log.read_text(errors="replace").splitlines()[-10:]
    print(f"{log.name} ends with:", *lines, sep="\n  ", file=sys.stderr)
