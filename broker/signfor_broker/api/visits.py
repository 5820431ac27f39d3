"""Who may use the page. The operator's token never reaches a browser.

`signfor ui` asks for a visit. Its link holds a key to the static files and a code that works once. The page
trades the code for a token that is good only for what the page does, and ends with the broker.
"""

import time
from dataclasses import dataclass, field

from aiohttp import web

from signfor.errors import SignforError
from signfor_broker.api.access import digest, new_token

CODE_LIFE = 300
_IDLE_LIFE = 7 * 86400
_MOST = 100
_READS = "audit", "events", "messages", "messages/{id}", "peers", "search", "trends"
_ACTIONS = "verify", "dismiss", "cancel", "resend", "release"
_ALLOWED = {
    *(("GET", f"/v1/{path}") for path in _READS),
    *(("POST", f"/v1/messages/{{id}}/{action}") for action in _ACTIONS),
    ("POST", "/v1/audit"),
}


@dataclass
class _Visit:
    code: str
    token: str = ""
    ends: float = field(default_factory=lambda: time.time() + CODE_LIFE)


class Visits:
    """Secrets are held and compared as digests."""

    def __init__(self) -> None:
        self._by_key: dict[str, _Visit] = {}

    def invite(self) -> tuple[str, str]:
        """A new key and its code."""
        key, code = new_token(), new_token()
        latest = sorted(self._by_key.items(), key=lambda item: item[1].ends)[-_MOST:]
        self._by_key = dict(latest) | {digest(key): _Visit(digest(code))}
        return key, code

    def require(self, key: str) -> _Visit:
        visit = self._by_key.get(digest(key))
        if not visit or visit.ends < time.time():
            raise _no_entry()
        return visit

    def enter(self, key: str, code: str) -> str:
        visit = self.require(key)
        if visit.token or digest(code) != visit.code:
            raise _no_entry()
        token = new_token()
        visit.token, visit.ends = digest(token), time.time() + _IDLE_LIFE
        return token

    def admits(self, request: web.Request, path: str) -> bool:
        if not self._by_key or (request.method, path) not in _ALLOWED:
            return False
        token = digest(request.headers.get("Authorization", "").removeprefix("Bearer "))
        for visit in self._by_key.values():
            if visit.token == token and time.time() < visit.ends:
                visit.ends = time.time() + _IDLE_LIFE
                return True
        return False


def _no_entry() -> SignforError:
    return SignforError(
        "unauthorized",
        "This link to the page has been used, has expired or is wrong.",
        "Nothing is shown.",
        "Run `signfor ui` for a new one.",
    )
