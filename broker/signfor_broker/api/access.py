"""Who may use a TCP listener. The unix socket needs none of this: only its owner can open it."""

import hashlib
import hmac
import ipaddress
import os
import secrets
from pathlib import Path
from urllib.parse import urlsplit

from aiohttp import web

from signfor.errors import SignforError, bad_input
from signfor.wire import Caller
from signfor_broker.store.rows import Rows


def new_token() -> str:
    return secrets.token_urlsafe(32)


def digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="surrogateescape")).hexdigest()


def operator_token(home: str) -> str:
    path = Path(home, "token")
    try:
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+", encoding="utf-8-sig") as file:
            token = file.read().strip()
        if not (token.isascii() and token.isprintable()):
            raise UnicodeError
    except (OSError, UnicodeError) as error:
        why = error.strerror if isinstance(error, OSError) else "it is not one line of plain text in UTF-8"
        raise SignforError(
            "bad_config",
            f"{path} cannot be used: {why}.",
            "The broker did not start.",
            "Correct it, or remove it to get a new one.",
        ) from None
    os.chmod(path, 0o600)
    if not token:
        path.write_text((token := new_token()) + "\n", encoding="utf-8")
    return token


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Gate:
    def __init__(self, rows: Rows, token: str, hosts: set[str]) -> None:
        self._rows = rows
        self._operator = digest(token)
        self.hosts = hosts

    def check_browser(self, request: web.Request) -> None:
        """Stop another site's page, also one whose name was pointed at this machine."""
        host, origin = request.headers.get("Host", ""), request.headers.get("Origin")
        try:
            name, origin_host = urlsplit(f"//{host}").hostname or "", origin and urlsplit(origin).netloc
        except ValueError:
            name = origin_host = ""
        reached = request.get_extra_info("sockname", ("",))[0]
        if not (is_loopback(name) or name in self.hosts or name == reached):
            raise bad_input(
                "The Host header is not one of this broker's names.", "Add it to allowed_hosts.", "forbidden"
            )
        if origin is not None and origin_host != host:
            raise bad_input("The request comes from another site's page.", "Use `signfor ui`.", "forbidden")

    def admit(self, request: web.Request, claimed: Caller) -> Caller:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        presented = digest(token.strip()) if scheme.lower() == "bearer" else ""
        if hmac.compare_digest(presented, self._operator):
            caller = claimed
        elif peer := self._rows.value("SELECT peer FROM tokens WHERE sha256 = ?", presented):
            if claimed.name not in ("", peer):
                raise bad_input(f"This token acts only as {peer!r}.", "Leave --as out.", "forbidden")
            caller = Caller(name=peer, confined=True)
        else:
            raise SignforError(
                "unauthorized",
                "The request has no valid token.",
                "Nothing was stored or changed.",
                "Send `Authorization: Bearer TOKEN` (SIGNFOR_TOKEN for the clients).",
            )
        if request.body_exists and request.content_type != "application/json":
            raise bad_input(
                "The request's body is not declared as JSON.",
                "Send `Content-Type: application/json`.",
                "unsupported_media_type",
            )
        return caller
