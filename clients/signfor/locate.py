"""Find the broker, and tell it who is calling. The CLI and the Python clients share this."""

from __future__ import annotations

import json
import os
import re
from urllib.parse import quote, urlencode, urlsplit

from signfor.errors import SignforError, bad_input, not_utf8

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ssl
    from collections.abc import Mapping
    from typing import Any

CALLER_HEADER = "Signfor-Caller"
ANSWER_TIMEOUT = 15.0
"""How long the broker may take beyond the wait that was asked for."""

_CALLER_VARIABLES = {
    "claude_socket": "CLAUDE_CODE_MESSAGING_SOCKET",
    "codex_thread": "CODEX_THREAD_ID",
    "opencode_pid": "OPENCODE_PID",
    "tmux": "TMUX",
    "tmux_pane": "TMUX_PANE",
}


def find_home() -> str:
    return os.path.abspath(os.path.expanduser(os.environ.get("SIGNFOR_HOME") or "~/.signfor"))


def socket_path(home: str) -> str:
    return os.path.join(home, "broker.sock")


def lock_path(home: str) -> str:
    return os.path.join(home, "broker.lock")


class Location:
    """A broker's unix socket, or its URL and token. A home that is given outranks SIGNFOR_URL."""

    def __init__(
        self, home: str | os.PathLike[str] | None = None, url: str | None = None, token: str | None = None
    ) -> None:
        self.url = url or (None if home else os.environ.get("SIGNFOR_URL"))
        self.socket = "" if self.url else socket_path(os.fspath(home) if home else find_home())
        self.host, self.port, self.prefix, self.secure = "localhost", 0, "", False
        self._headers = {"Host": "localhost", "Content-Type": "application/json"}
        if not self.url:
            return
        try:
            parts = urlsplit(self.url)
            if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc:
                raise ValueError
            if not all("!" <= character <= "~" for character in parts.netloc + parts.path):
                raise ValueError
            parts.hostname.encode("idna")  # As the resolver will, which refuses an empty label.
            self.secure = parts.scheme == "https"
            self.host, self.port = parts.hostname, parts.port or (443 if self.secure else 80)
        except ValueError:
            raise bad_input(
                "The broker's URL is not valid.", "Use http(s)://HOST:PORT, and SIGNFOR_TOKEN."
            ) from None
        if not self.secure and not re.fullmatch(r"localhost|::1|127(\.\d+){3}", self.host):
            raise bad_input(
                f"Plain http would show the token to the network on the way to {self.host}.", "Use https."
            )
        self.prefix = parts.path.rstrip("/")
        self._headers["Host"] = parts.netloc
        if token := (token or os.environ.get("SIGNFOR_TOKEN", "")).removeprefix("\ufeff").strip():
            if not (token.isascii() and token.isprintable()):
                raise bad_input("The token holds characters that no token has.", "Copy it again.")
            self._headers["Authorization"] = f"Bearer {token}"

    def __str__(self) -> str:
        return self.url or self.socket

    def tls(self) -> ssl.SSLContext | None:
        import ssl

        authority = os.environ.get("SIGNFOR_CA") or None
        try:
            return ssl.create_default_context(cafile=authority) if self.secure else None
        except OSError as error:
            fact = f"SIGNFOR_CA names {authority}, which cannot be used: {error.strerror}."
            raise bad_input(fact, "Name a PEM file of certificates.") from None

    def headers(self, caller: Mapping[str, object]) -> dict[str, str]:
        return self._headers | {CALLER_HEADER: json.dumps(caller)}

    def caller(self, name: str | None) -> dict[str, object]:
        """A name outranks the agent that we run in, which outranks SIGNFOR_PEER."""
        if name is not None:
            if not name:
                raise bad_input("The name to act as is empty.", "Give a name, or leave it out.")
            return {"name": _text(name)}
        found: dict[str, object] = {"peer": os.environ.get("SIGNFOR_PEER")}
        if self.socket or self.host in ("localhost", "127.0.0.1", "::1"):
            # On another machine these would name that machine's agents.
            found |= {field: os.environ.get(variable) for field, variable in _CALLER_VARIABLES.items()}
            found["pid"] = os.getpid()
        return {field: value for field, value in found.items() if value}

    def target(self, path: str, query: Mapping[str, object] | None = None) -> str:
        given = {
            key: str(value).lower() if isinstance(value, bool) else _text(str(value))
            for key, value in (query or {}).items()
            if value is not None
        }
        return f"{self.prefix}{path}?{urlencode(given)}" if given else self.prefix + path


def segment(text: str) -> str:
    """Keep a name or id inside its own part of a path."""
    if text in ("", ".", ".."):
        raise bad_input(f"{text!r} is not a name or an id.", "Give one.")
    return quote(_text(text), safe="")


def _text(argument: str) -> str:
    """Bytes that are not UTF-8 reach us as surrogates. Replacing them would name another peer."""
    try:
        argument.encode()
    except UnicodeError:
        raise not_utf8() from None
    return argument


def error_in(status: int, answer: bytes) -> SignforError:
    """The broker's own error, or else that of something in between, such as a proxy."""
    try:
        error: Any = json.loads(answer)["error"]
        return SignforError(error["code"], error["fact"], error["consequence"], error["action"])
    except (ValueError, KeyError, TypeError):
        return SignforError(
            "outcome_unknown",
            f"The answer was HTTP {status}, and not in the broker's form.",
            "The request may have been carried out.",
            "Check SIGNFOR_URL and any proxy, then the message's status.",
        )
