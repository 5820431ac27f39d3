"""Check the link's settings, and keep the credentials in them out of every text."""

import ssl
from importlib.util import find_spec
from typing import Any
from urllib.parse import unquote, urlsplit

from signfor.errors import SignforError
from signfor_broker.config import Config
from signfor_broker.message import is_host_name


class Settings:
    def __init__(self, config: Config) -> None:
        if not is_host_name(config.host):
            raise cannot_join(
                f"The host name {config.host!r} is not 1 to 63 letters, digits, '-' and '_'.",
                "Give --host NAME with --nats.",
            )
        for module, needed in ("nats", True), ("nkeys", config.nats_credentials):
            if needed and not find_spec(module):
                raise cannot_join(
                    f"Joining other hosts needs the module {module}, which is not installed.",
                    "Install signfor with its extra, from its folder: pip install '.[nats]'.",
                )
        self.host = config.host
        self.servers: list[str] = []
        self.options: dict[str, Any] = {}
        """For nats-py's `connect`."""
        for url in config.nats.split(","):
            self._add_server(url.strip())
        try:
            self._add_files(config)
        except OSError as error:
            raise cannot_join(
                f"A file for NATS cannot be used: {error}.",
                "Check nats_credentials, nats_ca, nats_cert and nats_key.",
            ) from None

    def _add_server(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            port = parts.port or 4222
            # A stray '/', '?' or '#' in a password would make a piece of it pass for the server's name.
            beyond = parts.path.strip("/") or parts.query or parts.fragment
            if parts.scheme not in ("nats", "tls") or not parts.hostname or beyond:
                raise ValueError
        except ValueError:
            raise cannot_join(
                "The NATS URL is not valid.",
                "Use tls://USER:PASSWORD@SERVER:PORT or nats://…, and percent-encode the password.",
            ) from None
        name = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
        self.servers.append(f"{parts.scheme}://{name}:{port}")
        if parts.password is not None:
            self.options |= {"user": unquote(parts.username or ""), "password": unquote(parts.password)}
        elif parts.username:
            self.options["token"] = unquote(parts.username)

    def _add_files(self, config: Config) -> None:
        path = config.path
        if config.nats_credentials:
            with open(path(config.nats_credentials), "rb"):
                self.options["user_credentials"] = path(config.nats_credentials)
        if config.nats_ca or config.nats_cert:
            context = ssl.create_default_context(cafile=path(config.nats_ca) if config.nats_ca else None)
            if config.nats_cert:
                context.load_cert_chain(
                    path(config.nats_cert), path(config.nats_key) if config.nats_key else None
                )
            self.options["tls"] = context

    def explain(self, error: BaseException) -> str:
        text = str(error).removeprefix("nats: ")[:300] or type(error).__name__
        if type(error).__name__ == "ServiceUnavailableError":
            text = "JetStream is not enabled for this account"
        if secret := self.options.get("password") or self.options.get("token"):
            text = text.replace(secret, "…")
        return f"NATS at {', '.join(self.servers)}: {text}"


def cannot_join(fact: str, action: str, code: str = "bad_config") -> SignforError:
    return SignforError(code, fact, "The broker did not start.", action)
