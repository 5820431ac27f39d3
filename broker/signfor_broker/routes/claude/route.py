"""Finds and names running Claude Codes, and listens for what they send back."""

import contextlib
import os
from typing import Any

import anyio
import structlog
from anyio import to_thread

from signfor.wire import Agent, Caller, Finding, PeerState
from signfor_broker.config import Config
from signfor_broker.routes.base import (
    Binding,
    Ledger,
    NothingLeft,
    Receiver,
    Route,
    Wait,
    ambiguous_address,
    unknown_address,
)
from signfor_broker.routes.claude import answers, frames
from signfor_broker.routes.claude.doctor import examine
from signfor_broker.routes.claude.listener import Listener
from signfor_broker.routes.claude.pacing import RECALLED
from signfor_broker.routes.claude.parking import FollowingInbox
from signfor_broker.routes.claude.registry import NO_JOB, Registry, Session

log = structlog.get_logger()


class ClaudeRoute(Route):
    name = "claude"
    other_schemes = ("uds",)

    def __init__(self, config: Config, ledger: Ledger, routes: dict[str, Route]) -> None:
        super().__init__(config, ledger, routes)
        self.registry = Registry([os.environ.get("CLAUDE_CONFIG_DIR"), "~/.claude", *config.claude_dirs])
        self._home = os.path.realpath(config.home)
        self._listener: Listener
        self._listening = anyio.Event()

    def session_of(self, pid: int) -> Session | None:
        """The running Claude Code with this pid."""
        return next((s for s in self.registry.sessions() if s.pid == pid and s.state() == "alive"), None)

    async def resolve(self, address: str) -> Binding:
        found = self._matching(address)
        # An entry may be new, just renamed or half written.
        for pause in (0, 0.05, 0.2):
            if found or (pause and not self.registry.unreadable):
                break
            await anyio.sleep(pause)
            self.registry.sessions(fresh=True)
            found = self._matching(address)
        alive = [session for session in found if session.state() == "alive"]
        if len(alive) > 1:
            raise ambiguous_address(address, (f"claude:{session.pid}" for session in alive))
        if alive and _reachable(alive[0]):
            return self._binding(alive[0])
        running = [self._binding(s).address for s in self.registry.sessions() if _reachable(s)]
        raise unknown_address(address, running, self._why_not(address, found))

    def _matching(self, address: str) -> list[Session]:
        scheme, _, wanted = address.partition(":")
        sessions = self.registry.sessions()
        if scheme == "uds":
            found = [s for s in sessions if s.messaging_socket_path == wanted]
        else:
            found = [s for s in sessions if wanted in (s.name, s.session_id, str(s.pid))]
        hosts = (s.job() or s for s in found if not s.spare)
        return list({s.key: s for s in hosts}.values())

    def _why_not(self, address: str, found: list[Session]) -> str:
        states = {session.state() for session in found}
        if any(session.parked_job_id for session in found):
            return f"{NO_JOB}."
        if "alive" in states:
            return f"The Claude Code at {address!r} has no inbox socket."
        if "unknown" in states:
            return f"The Claude Code at {address!r} is outside the broker's view, as in another container."
        if self.registry.unreadable:
            return f"{address!r} was not found, but {', '.join(self.registry.unreadable)} could not be read."
        return f"The Claude Code at {address!r} is no longer running." if found else ""

    def named(self, name: str) -> list[Binding]:
        return [self._binding(s) for s in self.registry.sessions() if s.name == name and _reachable(s)]

    async def identify(self, caller: Caller) -> Binding | None:
        if not caller.claude_socket:
            return None
        inside = [s for s in self._matching(f"uds:{caller.claude_socket}") if _reachable(s)]
        return self._binding(inside[0]) if inside else None

    def contains(self, binding: Binding, caller: Caller, agent: Binding | None) -> bool:
        return bool(agent and agent.route == self.name and Session.of(agent).is_job_of(binding.data["pid"]))

    def _binding(self, session: Session) -> Binding:
        """It goes by its name where that is exact and printable, and else by its pid."""
        name = session.name or ""
        plain = name.isprintable() and name == name.strip() and "@" not in name and 0 < len(name) <= 128
        rivals = (
            s for s in self._matching(f"claude:{name}") if s.key != session.key and s.state() == "alive"
        )
        return session.binding(f"claude:{name if plain and not any(rivals) else session.pid}")

    async def discover(self) -> list[tuple[Binding | None, Agent]]:
        found: list[tuple[Binding | None, Agent]] = []
        for session in filter(_has_a_conversation, self.registry.sessions(fresh=True)):
            state: PeerState = session.state()
            if state == "gone" and os.path.exists(session.transcript()):
                state = "saved"
            binding = self._binding(session)
            agent = Agent(
                name=session.name,
                address=binding.address,
                route=self.name,
                state=state,
                folder=session.cwd,
                status=session.status if state == "alive" else None,
                version=session.version,
            )
            found.append((binding if _reachable(session) else None, agent))
        for path in self.registry.unreadable:
            address = f"claude:{os.path.basename(path).removesuffix('.json')}"
            found.append(
                (None, Agent(address=address, route=self.name, state="unknown", status="unreadable"))
            )
        return found

    def state(self, binding: Binding) -> PeerState:
        return Session.of(binding).state()

    def open(self, binding: Binding) -> Receiver:
        return FollowingInbox(binding, self.ledger, self._home, self._listen)

    async def examine(self) -> list[Finding]:
        running = [
            s for s in self.registry.sessions(fresh=True) if _has_a_conversation(s) and s.state() != "gone"
        ]
        named = [(self._binding(session).address, session) for session in running]
        return await to_thread.run_sync(examine, named, self.registry.unreadable)

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            self._listener = Listener(tasks, self._on_frame, self._awaits_receipt)
            with contextlib.closing(self._listener):
                self._listen_again()
                self._listening.set()
                await anyio.sleep_forever()

    def _listen_again(self) -> None:
        """Agents still answer at the paths that an earlier run gave them."""
        latest: dict[str, tuple[int, str]] = {}
        for binding in self.ledger.bindings(self.name):
            session = Session.of(binding)
            if not _reachable(session):
                continue
            for message in self.ledger.handed_over(binding.key, RECALLED):
                path = frames.source_path(session.messaging_socket_path or "", self._home, message.sender)
                latest[path] = max(latest.get(path, (0, "")), (message.seq, message.id))
        for path in sorted(latest, key=latest.__getitem__):
            try:
                self._listener.listen(path, latest[path][1])
            except OSError as error:
                log.warning("receipt_socket_failed", path=path, error=error.strerror)

    async def _listen(self, path: str, message_id: str) -> None:
        await self._listening.wait()
        if self._listener.closed:
            raise NothingLeft(Wait("offline", None, "the broker is stopping"))
        self._listener.listen(path, message_id)

    def _awaits_receipt(self, message_id: str) -> bool:
        message = self.ledger.message(message_id)
        return bool(message and not message.verdict.final)

    async def _on_frame(self, path: str, pid: int, frame: dict[str, Any]) -> None:
        match frame:
            case {"type": "control", "action": "peer_message_status"}:
                await answers.record_receipt(self.ledger, pid, frame)
            case {"type": "user"} if author := self._author(pid):
                last = self._listener.last_message(path)
                await answers.relay_reply(self.ledger, self._home, author, path, last, frame)
            case {"type": "user"}:
                log.warning("native_reply_from_unknown_process", pid=pid)

    def _author(self, pid: int) -> Binding | None:
        if session := self.session_of(pid):
            return self._binding(session)
        # It may have exited right after its last words.
        stored = [b for b in self.ledger.bindings(self.name) if Session.is_key_of(b.key, pid)]
        return max(stored, key=lambda binding: Session.of(binding).started_at, default=None)


def _has_a_conversation(session: Session) -> bool:
    return not (session.parked_job_id or session.spare)


def _reachable(session: Session) -> bool:
    return bool(session.messaging_socket_path) and _has_a_conversation(session) and session.state() == "alive"
