"""upkeep with its defaults, driven as a user would: `upkeep dev`, the CLI and the API."""

import base64
import io
import json
import os
import shlex
import subprocess
import tarfile
import time
import urllib.request
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from bus import Bus, encode
from processes import cpu_time, kill, running, show_tail
from systems import Check, Cluster
from systems.proxies import BACKEND_PORT, HOST, PORT, Proxy
from waiting import wait_for

SHORT_TIMEOUTS = {"pulse_period": "250ms", "agent_timeout": "1200ms"}


class Upkeep(Cluster, Proxy):
    _has_short_timeouts = False

    def shorten_timeouts(self) -> None:
        self._has_short_timeouts = True

    def boot(self, agents: int) -> None:
        state = self.directory / "cluster"
        command = (self.program, "dev", "--dir", state, "--agents", str(agents), "--no-restart")
        dev = self.enter_context(running(command, self.directory / "dev.log", self._daemon_env()))
        # Left to itself it stops in order, and in particular lets Postgres free its shared memory.
        self.callback(dev.wait, 60)
        self.callback(dev.terminate)
        self.push(lambda failure, *_: self._show_logs(state) if failure else None)

        def is_up() -> bool:
            if dev.poll() is not None:
                raise RuntimeError("`upkeep dev` exited")
            return (state / "cluster.json").exists()

        wait_for("`upkeep dev`", is_up)
        self.info: dict[str, Any] = json.loads((state / "cluster.json").read_text())
        self.processes = {each["id"] or each["role"]: each for each in self.info["processes"]}

    def deploy(self, tag: str, instances: int, restart_at_once: bool = False) -> None:
        """The first two crashes of an index restart at once by default."""
        self.deploy_with(tag, instances)

    def deploy_with(self, tag: str, instances: int, **settings: object) -> None:
        self._push(tag, self.workload.package, self._spec(tag, instances) | settings)

    def deploy_folder(self, folder: Path, instances: int) -> None:
        self._push(folder.name, folder, self._spec(folder.name, instances))

    def submit(self, tag: str, instances: int) -> Callable[[], object]:
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w:gz") as tar:
            tar.add(self.workload.program, "app")
            tar.addfile(tarfile.TarInfo(tag))  # so that no cache has this package

        def send() -> None:
            self._post("/apps", encode({"name": tag, **self._spec(tag, instances)}))
            package = self._post("/packages", archive.getvalue())["sha256"]
            self._post(f"/apps/{tag}/stage", encode({"package": package, "start": True}))

        return send

    def deploy_checked(self, tag: str, instances: int, check: Check) -> None:
        liveness = {
            "http": "/",
            "period": f"{round(check.period * 1000)}ms",
            "timeout": f"{round(check.timeout * 1000)}ms",
            "failures": check.failures,
        }
        spec = self._spec(tag, instances, serves=True) | {"liveness": liveness}
        self._push(tag, self.workload.package, spec)

    def push_folder(self, folder: Path, api_url: str) -> float:
        """Returns once the app of that name is ready, with the time when the push was accepted."""
        command = shlex.join(["exec", "./app", *self.workload.arguments(folder.name)])
        flags = ["--path", str(folder), "--command", command, "--no-route"]
        with subprocess.Popen(
            [self.program, "push", folder.name, *flags],
            env=self._environment(api_url),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as cli:
            lines = [(line, time.monotonic()) for line in cli.stdout or []]
        if cli.returncode:
            raise RuntimeError(f"`upkeep push` failed:\n{''.join(line for line, _ in lines)}")
        return next(when for line, when in lines if line.startswith("Pushed "))

    def scale(self, tag: str, instances: int) -> None:
        self._post(f"/apps/{tag}/scale", encode({"instances": instances}))

    def wait_until_idle(self) -> None:
        """After a start an agent makes a spare copy of the package, and deletes old ones."""

        def is_idle() -> bool:
            before = cpu_time(self.agents().values())
            time.sleep(0.5)
            return cpu_time(self.agents().values()) - before < 0.01

        wait_for("the agents to be idle", is_idle)

    def agents(self) -> dict[str, int]:
        return {name: each["pid"] for name, each in self.processes.items() if each["id"]}

    def delete(self, tag: str) -> None:
        self.cli("delete", tag, "--yes")

    def revive(self, agent: str, **settings: object) -> None:
        """Works for the other daemons too, by role."""
        process = self.processes[agent]
        env = self._daemon_env(**settings)
        with (self.directory / "cluster" / "logs" / f"{agent}.log").open("ab") as log:
            # `upkeep dev` stops it with the rest, as long as its command is the same.
            revived = subprocess.Popen(process["command"], env=env, stdout=log, stderr=log)
        process["pid"] = revived.pid
        wait_for(f"{agent} to be healthy", lambda: self._is_healthy(agent))

    def proxy(self) -> int:
        self.boot(agents=0)
        router = self.processes["router"]
        kill([router["pid"]])
        settings = ["--listen", f"127.0.0.1:{PORT}", "--access-log", "off", "--route-expiry", "1h"]
        pid = self._pinned([*router["command"], *settings])
        wait_for("the router to be healthy", lambda: self._is_healthy("router"))
        bus = self.enter_context(closing(Bus(self.info["nats_url"])))
        wait_for("it to hear", lambda: json.loads(self.status("router", "/varz"))["hears_bus"])
        route = {"host": "127.0.0.1", "port": BACKEND_PORT, "uris": [HOST]}
        bus.publish("router.register", encode(route))
        return pid

    def status(self, name: str, path: str) -> bytes:
        """A page of a daemon's status server."""
        url = urlsplit(self.processes[name]["status_url"])
        login = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
        request = urllib.request.Request(
            f"http://{url.hostname}:{url.port}{path}", headers={"Authorization": f"Basic {login}"}
        )
        with urllib.request.urlopen(request, timeout=30) as response:
            return bytes(response.read())

    def _spec(self, tag: str, instances: int, serves: bool = False) -> dict[str, object]:
        """The command is a list, and so runs with no shell, as it does on the peers."""
        command = ["./app", *self.workload.arguments(tag, serves)]
        return {"command": command, "instances": instances, **({} if serves else {"routes": []})}

    def _push(self, tag: str, folder: Path, spec: object) -> None:
        manifest = self.directory / f"{tag}.yml"
        manifest.write_bytes(encode(spec))
        self.cli("push", tag, "--path", str(folder), "--file", str(manifest))

    def open(self, method: str, path: str, body: bytes = b"") -> Any:
        login = {"Authorization": f"Bearer {self.info['token']}"}
        url = f"{self.info['api_url']}/api/v1{path}"
        request = urllib.request.Request(url, body or None, login, method=method)
        return urllib.request.urlopen(request, timeout=60)

    def call(self, method: str, path: str, body: bytes = b"") -> bytes:
        with self.open(method, path, body) as response:
            return bytes(response.read())

    def _post(self, path: str, body: bytes) -> Any:
        return json.loads(self.call("POST", path, body))

    def _daemon_env(self, **settings: object) -> dict[str, str]:
        settings = {**(SHORT_TIMEOUTS if self._has_short_timeouts else {}), **settings}
        return os.environ | {f"UPKEEP_{name.upper()}": str(it) for name, it in settings.items()}

    def _environment(self, api_url: str) -> dict[str, str]:
        return {**os.environ, "UPKEEP_API": api_url, "UPKEEP_TOKEN": self.info["token"]}

    def _is_healthy(self, name: str) -> bool:
        with suppress(OSError):
            self.status(name, "/healthz")
            return True
        return False

    def cli(self, *args: str, given: str = "") -> str:
        env = self._environment(self.info["api_url"])
        done = subprocess.run(
            [self.program, *args], env=env, input=given, capture_output=True, text=True, timeout=120
        )
        if done.returncode:
            raise RuntimeError(f"`upkeep {args[0]}` failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    @staticmethod
    def _show_logs(state: Path) -> None:
        for log in sorted(state.glob("logs/*.log")):
            show_tail(log)
