"""Find OpenCode sessions, and the process to send each through."""

import re
from contextlib import suppress
from typing import NamedTuple

import anyio

from signfor.wire import Agent, Caller, Finding, PeerState
from signfor_broker.routes.base import (
    Binding,
    Receiver,
    Route,
    Unreadable,
    ambiguous_address,
    unknown_address,
)
from signfor_broker.routes.opencode import database as tables
from signfor_broker.routes.opencode.database import Session
from signfor_broker.routes.opencode.process import Process, process_of, processes
from signfor_broker.routes.opencode.receiver import OpenCodeReceiver, Pinned
from signfor_broker.routes.opencode.server import NoAnswer, Server, WantsPassword
from signfor_broker.routes.records import could_not_check, snapshot

TESTED_VERSION = "1.19.5"
_ADDRESS = re.compile(r"opencode:([\w-]+)(?::(\d+))?", re.ASCII)
_NO_PORT = "it has no server: start it with `opencode --port N`, or register its tmux pane"


class Instance(NamedTuple):
    """A process, and what its server said."""

    process: Process
    url: str = ""
    version: str | None = None
    problem: str = ""

    @property
    def port(self) -> str:
        return self.url.rpartition(":")[2]

    @property
    def label(self) -> str:
        return f"OpenCode (pid {self.process.pid})"

    def address(self, session: Session) -> str:
        return f"opencode:{session.id}:{self.port}"

    def binding(self, session: Session, *, alone: bool) -> Binding:
        pinned = Pinned(self.process, self.url, session.id, session.directory)
        return pinned.binding(f"opencode:{session.id}" if alone else self.address(session))

    async def sessions(self, where: str, *values: str | int) -> list[Session]:
        return await anyio.to_thread.run_sync(tables.sessions, self.process.database, where, *values)


async def _greet(process: Process, ask: bool) -> Instance:
    """A process may also listen for something else, such as a login's callback."""
    urls = await anyio.to_thread.run_sync(process.urls)
    if len(urls) == 1 and not ask:
        return Instance(process, urls[0])
    failed = Instance(process, problem=_NO_PORT)
    for url in urls:
        try:
            return Instance(process, url, await Server(url).version())
        except NoAnswer as error:
            # A server that is slow or locked is still the one; its mail waits, and says why.
            only_choice = len(urls) == 1 or isinstance(error, WantsPassword)
            failed = Instance(process, url, problem=str(error)) if only_choice else failed
    return failed


def _rivals(instances: list[Instance], of: Instance, session: Session) -> list[Instance]:
    """OpenCode does not say which process shows a session: it could be any in the session's folder."""
    sharing = [other for other in instances if other.process.database == of.process.database]
    return [other for other in sharing if other.process.could_run(session.directory)]


class OpenCodeRoute(Route):
    name = "opencode"

    async def _instances(self, *, ask: bool = False) -> list[Instance]:
        """`ask` gets each server's version. A send does not, so that one frozen process delays no other."""
        found = await anyio.to_thread.run_sync(processes, self.config)
        greeted: dict[int, Instance] = {}

        async def greet(process: Process) -> None:
            greeted[process.pid] = await _greet(process, ask)

        async with anyio.create_task_group() as tasks:
            for process in found:
                tasks.start_soon(greet, process)
        return [greeted[pid] for pid in sorted(greeted)]

    async def resolve(self, address: str) -> Binding:
        """Mail left waiting for the session's last process moves first, so that none overtakes it."""
        binding = await self._find(address)
        now = Pinned.of(binding)
        for earlier in self.ledger.bindings(self.name):
            then = Pinned.of(earlier)
            same = (then.session, then.process.database) == (now.session, now.process.database)
            if same and not then.process.is_running():
                await self.ledger.move_pending(earlier.key, binding, also_of_peers=False)
        return binding

    async def _find(self, address: str) -> Binding:
        instances = await self._instances()
        wanted = _ADDRESS.fullmatch(address)
        fitting: list[tuple[Instance, Session]] = []
        problem = None
        session_id, port = wanted.groups() if wanted else ("", None)
        for instance in instances:
            try:
                for session in await instance.sessions("id = ?", session_id):
                    if instance.port == port if port else instance.process.could_run(session.directory):
                        fitting.append((instance, session))
            except Unreadable as error:
                problem = error
        reachable = [instance.address(session) for instance, session in fitting if instance.url]
        if len(fitting) == len(reachable) == 1:
            instance, session = fitting[0]
            return instance.binding(session, alone=_rivals(instances, instance, session) == [instance])
        if reachable:
            unreachable = [f"{instance.label} with no server" for instance, _ in fitting if not instance.url]
            raise ambiguous_address(address, [*reachable, *unreachable])
        if problem:
            raise could_not_check(address, problem)
        if fitting:
            raise unknown_address(
                address, (), f"{fitting[0][0].label} could have that session, but {_NO_PORT}."
            )
        listed = [
            agent for binding, agent in await self._list(instances) if binding and agent.state == "alive"
        ]
        why = f"No running OpenCode has the session {address!r} in its folder."
        raise unknown_address(address, (agent.address for agent in listed), why)

    async def identify(self, caller: Caller) -> Binding | None:
        """OPENCODE_PID names a process. A command's own session is at work, so it is known if only one is."""
        if not re.fullmatch(r"[1-9][0-9]{0,8}", caller.opencode_pid):
            return None
        process = await anyio.to_thread.run_sync(process_of, self.config, int(caller.opencode_pid))
        instances = await self._instances() if process else []
        instance = next((found for found in instances if found.process == process and found.url), None)
        if instance:
            with suppress(NoAnswer, Unreadable):
                # A subagent's session works for its parent, which is then busy too.
                working = [session for session in await self._working(instance) if not session.parent_id]
                if len(working) == 1:
                    return instance.binding(
                        working[0], alone=_rivals(instances, instance, working[0]) == [instance]
                    )
        return None

    async def _working(self, instance: Instance) -> list[Session]:
        process = instance.process
        folders = {process.folder}
        if not process.folder:
            folders = {
                session.directory for session in await instance.sessions("time_updated >= ?", process.since)
            }
        session_ids = [key for folder in folders for key in await Server(instance.url).working(folder)]
        return await instance.sessions(f"id IN ({', '.join('?' * len(session_ids))})", *session_ids)

    def state(self, binding: Binding) -> PeerState:
        return "alive" if Pinned.of(binding).process.is_running() else "gone"

    def open(self, binding: Binding) -> Receiver:
        return OpenCodeReceiver(binding, self.ledger, self.resolve)

    async def discover(self) -> list[tuple[Binding | None, Agent]]:
        return await self._list(await self._instances(ask=True))

    async def _list(self, instances: list[Instance]) -> list[tuple[Binding | None, Agent]]:
        listed: list[tuple[Binding | None, Agent]] = []
        for instance in instances:
            process, problem, sessions, busy = instance.process, instance.problem, [], None
            try:
                if instance.url:
                    every = await instance.sessions("parent_id IS NULL AND time_archived IS NULL ORDER BY id")
                    sessions = [session for session in every if process.could_run(session.directory)]
                if not problem:
                    busy = {session.id for session in await self._working(instance)}
            except (NoAnswer, Unreadable) as error:
                problem = str(error)
            for session in sessions:
                binding = instance.binding(session, alone=_rivals(instances, instance, session) == [instance])
                agent = Agent(
                    address=binding.address,
                    route=self.name,
                    state="alive" if session.time_updated >= process.since else "saved",
                    folder=session.directory,
                    status=problem if busy is None else "busy" if session.id in busy else "idle",
                    version=instance.version,
                )
                listed.append((binding, agent))
            if not sessions:
                agent = Agent(
                    address=instance.label, route=self.name, state="alive", version=instance.version
                )
                agent.folder, agent.status = (
                    process.folder or None,
                    problem or "it has no session until its first prompt",
                )
                listed.append((None, agent))
        return listed

    async def examine(self) -> list[Finding]:
        findings = []
        for instance in await self._instances(ask=True):
            finding = Finding(
                address=instance.label, route=self.name, version=instance.version, evidence_readable=True
            )
            if instance.problem:
                finding.fix = f"It cannot be sent to by its session id, because {instance.problem}."
            try:
                await anyio.to_thread.run_sync(_check_readable, instance.process.database)
            except Unreadable as error:
                finding.evidence_readable = False
                finding.fix = f"{error}. Check OpenCode's version; signfor is tested with {TESTED_VERSION}."
            findings.append(finding)
        return findings


def _check_readable(path: str) -> None:
    with snapshot(path) as database:
        tables.sessions_in(database, "1 LIMIT 1")
        tables.parts(database, "")
        for row_id, _ in database.execute(
            "SELECT id, session_id FROM message ORDER BY rowid DESC LIMIT 10"
        ).fetchall():
            tables.row(database, row_id)
            tables.parts(database, row_id)
