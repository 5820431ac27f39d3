"""Registered tmux panes."""

from weakref import WeakValueDictionary

import anyio

from signfor.errors import SignforError
from signfor.wire import Agent, Caller, Finding, PeerRequest, PeerState
from signfor_broker.config import Config
from signfor_broker.routes.base import Binding, Ledger, Receiver, Route, Unreadable
from signfor_broker.routes.claude.registry import Session
from signfor_broker.routes.proc import stat_of
from signfor_broker.routes.terminal import process
from signfor_broker.routes.terminal.pane import Pane
from signfor_broker.routes.terminal.pin import Pin, pin_pane
from signfor_broker.routes.terminal.receiver import TerminalReceiver
from signfor_broker.routes.terminal.transcripts import codex_home, last_readers, transcript_of


class TerminalRoute(Route):
    name = "tmux"

    def __init__(self, config: Config, ledger: Ledger, routes: dict[str, Route]) -> None:
        super().__init__(config, ledger, routes)
        self._open: WeakValueDictionary[str, TerminalReceiver] = WeakValueDictionary()

    async def resolve(self, address: str) -> Binding:
        raise SignforError(
            "unknown_address",
            f"{address!r} is a pane, and text typed into one counts as its user's own.",
            "Nothing was stored.",
            "Give it a name with `signfor register NAME tmux:TARGET`, and send to that name.",
        )

    async def bind(self, request: PeerRequest) -> Binding:
        pin = await pin_pane(request)
        binding = pin.binding()
        if receiver := self._open.get(binding.key):
            receiver.pane.pin = pin  # A corrected prompt applies to the mail that already waits.
        return binding

    def contains(self, binding: Binding, caller: Caller, agent: Binding | None) -> bool:
        pin = Pin.of(binding)
        if agent:
            inside = agent.route == pin.agent and self._runs(pin, binding, agent)
        else:
            # Codex's daemon gives every thread the pane of the TUI that started it.
            server = caller.tmux.split(",")[-2:-1]
            inside = not caller.codex_thread and (server, caller.tmux_pane) == ([pin.server_pid], pin.pane_id)
        return inside and bool(pin.running())

    def _runs(self, pin: Pin, binding: Binding, agent: Binding) -> bool:
        """Whether an agent that a native route names is the one in this pane."""
        if agent.route == "claude" and Session.of(agent).is_job_of(pin.pid):
            return True
        if agent.route != "codex":
            return bool(agent.data.get("process", agent.data).get("pid") == pin.pid)
        # Under the daemon, only the record of our last message ties a thread to its pane.
        if agent.key in last_readers(self.ledger, binding.key):
            return True
        try:
            holder = codex_home(pin).holder(agent.data["thread"])
        except Unreadable:
            return False
        host, own = holder and stat_of(holder), pin.running()
        return bool(host and own and host.group == own.group)

    async def discover(self) -> list[tuple[Binding | None, Agent]]:
        """Panes are never discovered: only `register` allows typing into one."""
        return []

    def state(self, binding: Binding) -> PeerState:
        return "alive" if Pin.of(binding).running() else "gone"

    def open(self, binding: Binding) -> Receiver:
        receiver = self._open[binding.key] = TerminalReceiver(binding, self.ledger, self.config)
        return receiver

    async def examine(self) -> list[Finding]:
        alive = [binding for binding in self.ledger.bindings(self.name) if self.state(binding) == "alive"]
        findings = [Finding(address=self._label(binding), route=self.name) for binding in alive]
        async with anyio.create_task_group() as tasks:
            for binding, finding in zip(alive, findings, strict=True):
                tasks.start_soon(self._examine, Pin.of(binding), finding)
        return findings

    def _label(self, binding: Binding) -> str:
        names = ", ".join(self.ledger.peers_of(binding.key))
        return f"{names} ({binding.address})" if names else binding.address

    async def _examine(self, pin: Pin, finding: Finding) -> None:
        view = await Pane(pin).look()
        if pin.agent:
            finding.version = await anyio.to_thread.run_sync(process.installed_version, pin.pid)
            finding.evidence_readable = True
            try:
                await transcript_of(pin, self.config).check()
            except Unreadable as error:
                finding.evidence_readable, finding.fix = False, f"{error}."
        if view.detail:
            finding.fix = f"Nothing can be typed, because {view.detail}."
        elif view.reading.blocker == "unknown_screen":
            advice = "close what covers it" if pin.agent else "correct --prompt"
            finding.fix = (
                f"The input box was not found on its screen. Look with `signfor capture`, and {advice}."
            )
