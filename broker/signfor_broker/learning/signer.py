"""Who stands behind a proposal, an approval or a correction, and whether that is the operator."""

from typing import NamedTuple

from msgspec.structs import replace

from signfor.errors import SignforError
from signfor.wire import Caller
from signfor.wire_learning import Signed
from signfor_broker.actor import Actor
from signfor_broker.directory import Directory
from signfor_broker.permissions import forbidden

OPERATOR = Actor().label


class Signer(NamedTuple):
    name: str
    is_operator: bool

    def require_operator(self, may: str) -> None:
        if not self.is_operator:
            raise forbidden(
                f"Only the operator may {may}, and this caller is an agent or a peer: {self.name}."
            )


async def signer_of(directory: Directory, caller: Caller, signed: Signed) -> Signer:
    """Unlike in a send, where the caller runs outranks the name that it gives."""
    name = signed.acting_as or caller.name or caller.peer
    try:
        seen = await directory.identify(replace(caller, name="", peer=""))
    except SignforError as error:
        if error.code != "ambiguous_identity" or not name:
            raise
        seen = Actor()
    if seen.observed:
        return Signer(seen.name, False)
    # An agent that no route can see is an agent still.
    in_agent = bool(signed.in_agent or caller.claude_socket or caller.codex_thread or caller.opencode_pid)
    if not name:
        return Signer("an unidentified agent", False) if in_agent else Signer(OPERATOR, True)
    claimed = await directory.claim(name)
    return Signer(claimed.name, not (in_agent or caller.peer or claimed.target))
