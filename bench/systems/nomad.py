"""Nomad: one server and some clients that run plain processes with `raw_exec`."""

import json
import time
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from processes import running
from systems import Check, Cluster
from waiting import wait_for

HTTP_PORT = 4646
NO_RESTART_DELAY = {"Attempts": 1000, "Interval": 5 * 10**9, "Delay": 0, "Mode": "delay"}
# A client delays its first regular heartbeat by up to 10 s, which would skew its loss.
FIRST_HEARTBEAT = 11

# Everything that calls out is off. Nomad polls Consul even so, and gets a socket that is not there.
COMMON = """
name = "{name}"
data_dir = "{directory}/{name}"
bind_addr = "127.0.0.1"
disable_update_check = true
disable_anonymous_signature = true
ports {{
  http = {http}
  rpc  = {rpc}
  serf = {serf}
}}
advertise {{
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}}
consul {{
  address          = "unix://{directory}/no-consul.sock"
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}}
vault {{ enabled = false }}
"""
SERVER = """
server {{
  enabled = true
  bootstrap_expect = 1
  {timeouts}
}}
"""
# A client beats every 0.7 to 1.4 s, and is down 2 s after it has missed one.
SHORT_TIMEOUTS = 'min_heartbeat_ttl = "700ms"\n  heartbeat_grace = "2s"'
CLIENT = """
client {
  enabled = true
  servers = ["127.0.0.1:4647"]
  network_interface = "lo"
  cpu_total_compute = 10000
  options = {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    "driver.allowlist"     = "raw_exec"
  }
}
plugin "raw_exec" {
  config { enabled = true }
}
"""


def api(path: str, body: object = None, method: str | None = None) -> Any:
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(f"http://127.0.0.1:{HTTP_PORT}/v1/{path}", data, method=method)
    with urllib.request.urlopen(request, timeout=60) as response:
        return json.load(response)


def has_leader() -> bool:
    with suppress(OSError):
        return bool(api("status/leader"))
    return False


def service(name: str, check: Check) -> dict[str, object]:
    """One that Nomad checks by itself, without Consul."""
    probe = {
        "Name": "up",
        "Type": "http",
        "Path": "/",
        "Interval": round(check.period * 10**9),
        "Timeout": round(check.timeout * 10**9),
        "CheckRestart": {"Limit": check.failures, "Grace": 2 * 10**9},
    }
    return {"Name": name, "Provider": "nomad", "PortLabel": "http", "Checks": [probe]}


class Nomad(Cluster):
    keeps_logs = True
    _timeouts = ""

    def shorten_timeouts(self) -> None:
        self._timeouts = SHORT_TIMEOUTS

    def boot(self, agents: int) -> None:
        self._clients: dict[str, int] = {}
        self._started = 0
        self._start("server", SERVER.format(timeouts=self._timeouts))
        wait_for("a Nomad leader", has_leader)
        self._add_clients(agents)

    def deploy(self, tag: str, instances: int, restart_at_once: bool = False) -> None:
        self._run(tag, instances, restart_at_once, check=None)

    def deploy_checked(self, tag: str, instances: int, check: Check) -> None:
        self._run(tag, instances, restart_at_once=True, check=check)

    def submit(self, tag: str, instances: int) -> Callable[[], object]:
        job = self._job(tag, instances, restart_at_once=False, check=None)
        return lambda: api("jobs", job)

    def scale(self, tag: str, instances: int) -> None:
        api(f"job/{tag}/scale", {"Count": instances, "Target": {"Group": "app"}})

    def agents(self) -> dict[str, int]:
        return self._clients

    def delete(self, tag: str) -> None:
        api(f"job/{tag}", method="DELETE")

    def revive(self, agent: str) -> None:
        del self._clients[agent]
        self._add_clients(1)

    def _job(self, tag: str, instances: int, restart_at_once: bool, check: Check | None) -> object:
        arguments = self.workload.arguments(tag, serves=check is not None)
        env = {"UPKEEP_INDEX": "${NOMAD_ALLOC_INDEX}", "UPKEEP_AGENT": "${node.unique.name}"}
        task = {
            "Name": "app",
            "Driver": "raw_exec",
            "Config": {"command": str(self.workload.program), "args": arguments},
            "Env": {**env, "PORT": "${NOMAD_PORT_http}"} if check else env,
            "Services": [service(tag, check)] if check else None,
            "Resources": {"CPU": 20, "MemoryMB": 64},
            "LogConfig": {"MaxFiles": 1, "MaxFileSizeMB": 1, "Disabled": not self.keeps_logs},
        }
        group = {
            "Name": "app",
            "Count": instances,
            "Tasks": [task],
            "Networks": [{"DynamicPorts": [{"Label": "http"}]}] if check else None,
            "EphemeralDisk": {"SizeMB": 10},
            "RestartPolicy": NO_RESTART_DELAY if restart_at_once else None,
        }
        return {"Job": {"ID": tag, "Type": "service", "TaskGroups": [group]}}

    def _run(self, tag: str, instances: int, restart_at_once: bool, check: Check | None) -> None:
        api("jobs", self._job(tag, instances, restart_at_once, check))

        # A failure during a deployment takes a different path.
        def deployed() -> bool:
            deployment: dict[str, object] = api(f"job/{tag}/deployment") or {}
            return deployment.get("Status") == "successful"

        wait_for(f"the deployment of {tag}", deployed, timeout=240, every=0.5)
        time.sleep(max(0, self._last_join + FIRST_HEARTBEAT - time.monotonic()))

    def _add_clients(self, count: int) -> None:
        for _ in range(count):
            name = f"client-{self._started}"
            self._clients[name] = self._start(name, CLIENT)

        def all_ready() -> bool:
            ready = {node["Name"] for node in api("nodes") if node["Status"] == "ready"}
            return ready.issuperset(self._clients)

        wait_for("Nomad's clients", all_ready, every=0.2)
        self._last_join = time.monotonic()

    def _start(self, name: str, role: str) -> int:
        port = HTTP_PORT + 10 * self._started
        self._started += 1
        ports = {"http": port, "rpc": port + 1, "serf": port + 2}
        config = self.directory / f"{name}.hcl"
        config.write_text(COMMON.format(name=name, directory=self.directory, **ports) + role)
        command = (self.program, "agent", "-config", config)
        return self.enter_context(running(command, self.directory / f"{name}.log")).pid
