"""Just enough of the NATS client protocol to publish and to listen."""

import json
import socket
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit


def encode(message: object) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode()


class Bus:
    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self._socket = socket.create_connection((parts.hostname, parts.port or 4222))
        self._unread = b""
        login = {"verbose": False, "user": parts.username, "pass": parts.password}
        self._socket.sendall(b"CONNECT %s\r\n" % encode(login))

    def close(self) -> None:
        self._socket.close()

    def publish(self, subject: str, payload: bytes) -> None:
        self._socket.sendall(b"PUB %s %d\r\n%s\r\n" % (subject.encode(), len(payload), payload))

    def subscribe(self, subject: str) -> None:
        self._socket.sendall(b"SUB %s %s\r\n" % (subject.encode(), subject.encode()))

    def payloads(self) -> Iterator[Any]:
        """Of the messages that have come, without waiting for more."""
        return (json.loads(line) for line in self._lines() if line.startswith(b"{"))

    def _lines(self) -> Iterator[bytes]:
        with suppress(BlockingIOError):
            while chunk := self._socket.recv(1 << 16, socket.MSG_DONTWAIT):
                self._unread += chunk
            raise ConnectionError(f"NATS hung up after {self._unread[-200:]!r}")
        # Payloads are JSON on one line, so none can be mistaken for a command.
        *lines, self._unread = self._unread.split(b"\r\n")
        for line in lines:
            if line == b"PING":
                self._socket.sendall(b"PONG\r\n")
            elif line.startswith(b"-ERR"):
                raise ConnectionError(line.decode())
            else:
                yield line
