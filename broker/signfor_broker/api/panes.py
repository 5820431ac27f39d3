"""Look at a registered pane, and submit a message that is staged in it."""

from signfor.errors import SignforError, bad_input
from signfor.pane_wire import Capture
from signfor.wire import Receipt
from signfor_broker.api.endpoints import Call, endpoint
from signfor_broker.api.messages import visible
from signfor_broker.routes.terminal import TerminalRoute
from signfor_broker.routes.terminal.receiver import TerminalReceiver
from signfor_broker.routes.terminal.tmux import TmuxError


@endpoint("GET", "/v1/peers/{name}/screen")
async def capture(call: Call, name: str) -> Capture:
    """The screen of a registered pane, and how the broker reads it."""
    binding = call.broker.directory.require_peer(name).binding
    receiver = _receiver(call, binding.key, f"{name!r} is not a tmux pane.")
    view = await receiver.pane.look()
    if not view.screen:
        raise SignforError(
            "conflict",
            f"{name!r} has no screen to show: {view.detail}.",
            "Nothing was read.",
            "See `signfor doctor`.",
        )
    screen = "\n".join(row.rstrip() for row in view.screen.rows).rstrip()
    if view.reading.blocker or not view.reading.box:
        return Capture(name, binding.address, view.reading.blocker or "ready", screen)
    return Capture(name, binding.address, "staged" if receiver.holds_our_text(view) else "draft", screen)


@endpoint("POST", "/v1/messages/{id}/submit")
async def submit(call: Call, id: str) -> Receipt:
    """Spend the one guarded Enter on a staged message. `remedy` says what came of it."""
    message = await visible(call, id)
    receiver = _receiver(call, message.receiver, f"Message {message.id} did not go to a tmux pane.")
    try:
        await receiver.submit(message)
    except TmuxError as error:
        raise SignforError(
            "conflict", f"{error}.", "The key may have been pressed.", f"Check `signfor verify {message.id}`."
        ) from error
    return call.broker.receipts.of(await visible(call, message.id))


def _receiver(call: Call, key: str, otherwise: str) -> TerminalReceiver:
    if not key.startswith(f"{TerminalRoute.name}:"):
        raise bad_input(otherwise, "`signfor list` shows each peer's route.", "conflict")
    receiver = call.broker.dispatch.receiver(key)
    assert isinstance(receiver, TerminalReceiver)
    return receiver
