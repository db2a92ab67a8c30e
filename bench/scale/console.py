"""The web console, as a browser that has logged in would fetch it."""

import urllib.request
from urllib.parse import urlencode

from systems.upkeep import Upkeep


class Console:
    def __init__(self, upkeep: Upkeep) -> None:
        self._origin, self._token = upkeep.info["api_url"], upkeep.info["token"]
        self._browser = urllib.request.build_opener(urllib.request.HTTPCookieProcessor())
        self._is_logged_in = False

    def get(self, path: str) -> None:
        if not self._is_logged_in:
            self._open("/console/login", urlencode({"token": self._token}).encode())
            self._is_logged_in = True
        # The login page would be quick to come, and prove nothing.
        if (reached := self._open(path)) != self._origin + path:
            raise RuntimeError(f"it led to {reached}")

    def _open(self, path: str, form: bytes | None = None) -> str:
        request = urllib.request.Request(self._origin + path, form, {"Origin": self._origin})
        with self._browser.open(request, timeout=60) as response:
            response.read()
            return str(response.url)
