"""Settings: config.toml in the home folder, overridden by SIGNFOR_<KEY> in the environment."""

import difflib
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from signfor.durations import parse_duration
from signfor.errors import SignforError
from signfor.wire import Seconds

Count = Annotated[int, Meta(ge=1)]
Period = Annotated[float, Meta(gt=0, le=10 * 365 * 86400)]


class Config(Struct, frozen=True, cache_hash=True, forbid_unknown_fields=True, kw_only=True):
    """Every field but `home` is a key of config.toml. docs/configuration.md describes them."""

    home: str

    window: Seconds = 30
    mailbox_window: Seconds = 900
    follow_up_window: Period = 3600
    expires_in: Period = 86400
    stuck_after: Period = 300
    reply_within: Period = 3600
    retention: Period | None = None

    loop_hops: Count = 100
    loop_gap: Period = 60
    max_backlog: Count = 1_000_000
    max_connections: Count = 2048
    rule_changes_per_day: Count = 5

    claude_dirs: tuple[str, ...] = ()
    codex_dirs: tuple[str, ...] = ()
    opencode_dirs: tuple[str, ...] = ()
    gemini_dirs: tuple[str, ...] = ()

    listen: str = ""
    allowed_hosts: tuple[str, ...] = ()
    tls_cert: str = ""
    tls_key: str = ""
    behind_tls_proxy: bool = False

    nats: str = ""
    host: str = ""
    nats_credentials: str = ""
    nats_ca: str = ""
    nats_cert: str = ""
    nats_key: str = ""

    log_level: Literal["debug", "info", "warning", "error"] = "info"

    def path(self, setting: str) -> str:
        """A file that a setting names. A relative one is in the home."""
        return os.path.join(self.home, os.path.expanduser(setting))


_TYPES = {field.name: field.type for field in msgspec.structs.fields(Config) if field.name != "home"}


def load_config(home: str, overrides: Mapping[str, Any], environ: Mapping[str, str] = os.environ) -> Config:
    """`overrides` come from the command line, and outrank the environment, which outranks the file."""
    path = Path(home, "config.toml")
    try:
        written = tomllib.loads(path.read_text(encoding="utf-8-sig")) if path.exists() else {}
    except (OSError, ValueError) as error:
        raise _bad_config(f"{path} cannot be read as UTF-8 TOML: {error}") from error
    values = {key: _checked(key, value, str(path)) for key, value in written.items()}
    for key in _TYPES:
        if text := environ.get(variable := f"SIGNFOR_{key.upper()}"):
            listed = _TYPES[key] == tuple[str, ...]
            values[key] = _checked(
                key, [part.strip() for part in text.split(",")] if listed else text, variable
            )
    values |= {key: _checked(key, value, "the command line") for key, value in overrides.items() if value}
    if values.get("tls_key") and not values.get("tls_cert"):
        raise _bad_config("tls_key is set without tls_cert")
    variables = [f"SIGNFOR_{key.upper()}" for key in _TYPES]
    for name in environ:
        if name.startswith("SIGNFOR_") and name not in variables:
            for meant in difflib.get_close_matches(name, variables, n=1, cutoff=0.92):
                raise _bad_config(f"The variable {name} is not a setting, but {meant} is")
    return Config(home=home, **values)


def _checked(key: str, value: Any, where: str) -> Any:
    if key not in _TYPES:
        raise _bad_config(f"{where} has the unknown key {key!r}. The keys are: {', '.join(_TYPES)}")
    if key == "retention" and not str(value).strip().endswith(tuple("smhd")):
        # Whoever writes 30 may mean days, and would lose everything older than 30 seconds.
        raise _bad_config(f'retention in {where} needs a unit, as in "30d"')
    try:
        if isinstance(value, str) and _TYPES[key] in (Seconds, Period, Period | None):
            value = parse_duration(value)
        return msgspec.convert(value, _TYPES[key], strict=False)
    except ValueError as error:
        raise _bad_config(f"{key} in {where} has a wrong value: {error}") from error


def _bad_config(fact: str) -> SignforError:
    return SignforError("bad_config", f"{fact}.", "The broker did not start.", "Correct it and start again.")
