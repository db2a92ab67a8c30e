"""Every command of the CLI. `#` is the round, so that no change is a repeat."""

import re
import shlex

from systems.upkeep import Upkeep
from waiting import require

# `app-N` has four instances, and `big-1` a tenth of the fleet's. What follows ` < ` is input.
ON_A_FLEET = [
    *("apps", "apps --json", "app app-1", "app big-1", "agents", "routes", "status", "doctor"),
    *("why", "why app-1", "why big-1", "events", "events app-1", "events --bus", "crashes app-1"),
    *(
        "releases app-1",
        "logs app-1",
        "logs big-1",
        "env app-1",
        "notifications",
        "bus example heartbeat app-1",
    ),
    *("rebalance --dry-run", "plan --lose simulated-#", "plan app-1 --path {folder}"),
    *("plan big-1 --path {folder}", "retry", "retry app-1", "pause app-6#", "resume app-6#"),
    *("scale app-1# 5", "stop app-2#", "start app-2#", "restart app-3#", "env app-4# A=1"),
    *("map app-5# #.example", "unmap app-5# #.example", "delete app-7# --yes"),
    *("secret set app-8# KEY < value", "secret list app-8#", "secret unset app-8# KEY"),
    *('binding set b-# < {{"a": 1}}', "binding list", "bind app-9# b-#", "unbind app-9# b-#"),
    "binding delete b-#",
    *("stop big-1 --wait", "start big-1 --wait"),
    *("token create t-#", "token list", "token revoke t-#"),
    *("user add u#@example.com < a-long-password", "user list", "user delete u#@example.com --yes"),
]
# Two thirds of the agents are silent.
IN_AN_OUTAGE = [
    *("status", "why", "why big-1", "agents"),
    *("declare-dead simulated-0 --yes", "brake release silence --yes"),
]
# `real` is on three real agents. These wait for its processes, and its rollouts have no pauses.
ON_REAL_AGENTS = [
    *("app real", "why real", "logs real", "run real -- true", "restart real --wait"),
    *("push real --path {folder} --file {canary}", "promote real", "rollback real"),
    *("drain agent-1", "undrain agent-1", "rebalance"),
]
ON_THIS_MACHINE = [
    *("convert {manifest} app-1", "completions bash", "login --dir {cluster}", "logout"),
    "init {folder}-# --nats a.example --postgres b.example --api c.example",
]
UNTIMED = {
    **dict.fromkeys(
        ("dev", "health-manager", "cloud-controller", "router", "dea-agent"), "runs on"
    ),
    "help": "it prints this list",
}


def run(upkeep: Upkeep, command: str, /, **paths: object) -> None:
    words, _, given = command.format(**paths).partition(" < ")
    upkeep.cli(*shlex.split(words), given=given)


def require_all_listed(upkeep: Upkeep) -> None:
    lists = ON_A_FLEET, IN_AN_OUTAGE, ON_REAL_AGENTS, ON_THIS_MACHINE
    listed = {each.split()[0] for commands in lists for each in commands}
    offered = set(re.findall(r"^  ([a-z][a-z-]*) ", upkeep.cli("--help"), re.MULTILINE))
    require(offered == listed | set(UNTIMED), f"not timed: {offered ^ (listed | set(UNTIMED))}")
