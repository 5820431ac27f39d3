"""signfor's Python clients. Names load on first use, because the CLI starts once for every message."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from signfor.blocking import Client
    from signfor.client import AsyncClient
    from signfor.errors import BlockedBySandbox, NoBroker, OutcomeUnknown, SignforError
    from signfor.wire import Delegation, Receipt, Report

__all__ = [
    "AsyncClient",
    "BlockedBySandbox",
    "Client",
    "Delegation",
    "NoBroker",
    "OutcomeUnknown",
    "Receipt",
    "Report",
    "SignforError",
]


def __getattr__(name: str) -> object:
    from importlib import import_module

    if name in __all__:
        for module in ("errors", "wire", "client", "blocking"):
            if found := getattr(import_module(f"signfor.{module}"), name, None):
                return found
    raise AttributeError(f"module 'signfor' has no attribute {name!r}")
