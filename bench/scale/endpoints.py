"""Every route of the API, called directly. `#` is the round, so that no change is a repeat."""

import json
import re
from urllib.request import Request, urlopen

from systems.upkeep import Upkeep
from waiting import require

# The method, the path and any body. The apps are as for the commands, and none that those change.
ON_A_FLEET = [
    *(f"GET /{path}" for path in ("info", "apps", "agents", "routes", "status", "why", "events")),
    *(
        f"GET /{path}"
        for path in ("tokens", "users", "bindings", "notifications", "bus/rejections")
    ),
    *(f"GET /apps/app-1/{part}" for part in ("why", "events", "crashes", "releases", "secrets")),
    *("GET /apps/app-1", "GET /apps/big-1", "POST /apps/app-1/logs {}"),
    *('POST /apps {"name": "new-#"}', 'PATCH /apps/app-10# {"env": {"A": "1"}}'),
    *(f"POST /apps/app-11#/{verb}" for verb in ("stop", "start", "retry", "pause", "resume")),
    *('POST /apps/app-12#/scale {"instances": 5}', "POST /apps/app-13#/restart"),
    *(f'POST /apps/app-14#/{verb} {{"route": "#.example.net"}}' for verb in ("map", "unmap")),
    *("PUT /apps/app-15#/secrets/KEY value", "DELETE /apps/app-15#/secrets/KEY"),
    *('PUT /bindings/c-# {"a": 1}', "PUT /apps/app-16#/bindings/c-#"),
    *("DELETE /apps/app-16#/bindings/c-#", "DELETE /bindings/c-#", "DELETE /apps/app-17#"),
    *('POST /tokens {"name": "s-#"}', "DELETE /tokens/s-#", "POST /retry"),
    'POST /users {"email": "v#@example.com", "password": "a-long-password"}',
    *("DELETE /users/v#@example.com", 'POST /rebalance {"dry_run": true}'),
    *('POST /plan/loss {"agents": ["simulated-#"]}', "GET /agents/simulated-#/departures"),
    *("POST /pause", "POST /resume"),
]
# What `vmc` reads. Its changes are the same operations as those above.
OF_VMC = [
    *("/info", "/info/runtimes", "/services", "/users", "/apps", "/apps/app-1"),
    *(f"/apps/{app}/{part}" for app in ("app-1", "big-1") for part in ("instances", "crashes")),
]
# These need a package, a real agent or an outage, and are timed as the commands that call them.
THROUGH_A_COMMAND = [
    *("POST /packages", "GET /packages/SHA", "GET /apps/real/upload", "POST /apps/real/upload"),
    *(f"POST /apps/real/{verb}" for verb in ("stage", "run", "promote", "rollback")),
    *("POST /agents/agent-1/drain", "POST /agents/agent-1/undrain", "POST /plan/push"),
    *("POST /brakes/silence/release", "POST /agents/agent-1/declare-dead"),
]
UNTIMED = {
    "POST /notifications/test": "its time is the webhook's",
    "GET /secret-sets/ID": "only agents may call it",
}


def call(upkeep: Upkeep, request: str) -> None:
    method, path, body = [*request.split(" ", 2), ""][:3]
    upkeep.call(method, path, body.encode())


def call_vmc(upkeep: Upkeep, path: str) -> None:
    login = {"Authorization": upkeep.info["token"]}
    with urlopen(Request(upkeep.info["api_url"] + path, headers=login), timeout=60) as response:
        response.read()


def require_all_listed(upkeep: Upkeep) -> None:
    listed = [" ".join(each.split()[:2]) for each in (*ON_A_FLEET, *THROUGH_A_COMMAND, *UNTIMED)]
    for path, methods in json.loads(upkeep.call("GET", "/openapi.json"))["paths"].items():
        for method in methods:
            pattern = re.sub(
                r"\{\w+\}", "[^/]+", f"{method.upper()} {path.removeprefix('/api/v1')}"
            )
            require(any(re.fullmatch(pattern, each) for each in listed), f"not timed: {pattern}")
