"""The web console, as a browser that has logged in would fetch it."""

import urllib.request
from urllib.parse import urlencode

from systems.upkeep import Upkeep
from waiting import require


class Console:
    def __init__(self, upkeep: Upkeep) -> None:
        self._origin, self._token = upkeep.info["api_url"], upkeep.info["token"]
        self._browser = urllib.request.build_opener(urllib.request.HTTPCookieProcessor())
        self._is_logged_in = False

    def get(self, path: str) -> str:
        if not self._is_logged_in:
            self._open("/console/login", urlencode({"token": self._token}).encode())
            self._is_logged_in = True
        reached, page = self._open(path)
        require(reached == self._origin + path, f"it led to {reached}")
        return page

    def _open(self, path: str, form: bytes | None = None) -> tuple[str, str]:
        request = urllib.request.Request(self._origin + path, form, {"Origin": self._origin})
        with self._browser.open(request, timeout=60) as response:
            return response.url, response.read().decode()
