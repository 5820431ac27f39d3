"""The HTTP server of one OpenCode process."""

import os
from dataclasses import dataclass
from typing import Any, TypeVar

import aiohttp
import msgspec
from msgspec import Struct

Answer = TypeVar("Answer")
_QUERY_SECONDS = 5


class NoAnswer(Exception):
    """A query failed. The text says why."""


class WantsPassword(NoAnswer):
    def __init__(self) -> None:
        super().__init__("its server wants a password: give the broker the same OPENCODE_SERVER_PASSWORD")


class _Health(Struct):
    version: str


class _Status(Struct):
    type: str


@dataclass(frozen=True)
class Server:
    url: str

    async def version(self) -> str:
        return (await self._query("/global/health", _Health)).version

    async def working(self, folder: str) -> dict[str, str]:
        """The sessions of a folder that are not idle, each as `busy` or `retry`."""
        statuses = await self._query("/session/status", dict[str, _Status], directory=folder)
        return {session_id: status.type for session_id, status in statuses.items() if status.type != "idle"}

    async def prompt(self, session_id: str, folder: str, request: dict[str, Any]) -> int:
        """Return the HTTP status. Of all errors, only `ClientConnectorError` means that nothing left."""
        status, _ = await self._request(
            "POST", f"/session/{session_id}/prompt_async", request, directory=folder
        )
        return status

    async def _query(self, path: str, kind: type[Answer], **query: str) -> Answer:
        try:
            status, answer = await self._request("GET", path, None, **query)
            if status == 401:
                raise WantsPassword
            if status != 200:
                raise NoAnswer(f"its server answered with status {status}")
            return msgspec.json.decode(answer, type=kind)
        except (aiohttp.ClientError, OSError, msgspec.DecodeError) as error:
            raise NoAnswer(f"its server does not answer ({type(error).__name__})") from error

    async def _request(self, method: str, path: str, body: object, **query: str) -> tuple[int, bytes]:
        """A new connection each time: a write to one that has gone stale could not be told from a loss."""
        headers = {"Content-Type": "application/json"}
        if password := os.environ.get("OPENCODE_SERVER_PASSWORD"):
            user = os.environ.get("OPENCODE_SERVER_USERNAME") or "opencode"
            headers["Authorization"] = aiohttp.encode_basic_auth(user, password)
        async with aiohttp.request(
            method,
            self.url + path,
            params=query,
            data=body and aiohttp.BytesPayload(msgspec.json.encode(body)),
            headers=headers,
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(None if body else _QUERY_SECONDS),
        ) as response:
            return response.status, await response.read()
