"""Find and name Codex threads."""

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
from signfor_broker.routes.codex import sending
from signfor_broker.routes.codex.home import THREAD_ID, Home, Thread, codex_homes, thread_key
from signfor_broker.routes.codex.receiver import CodexReceiver
from signfor_broker.routes.codex.rollout import Rollout
from signfor_broker.routes.records import could_not_check

TESTED_VERSION = "0.177.4"
_CHECK_RECORDS = f"Check the file's permissions and Codex's version; signfor is tested with {TESTED_VERSION}."


class Found(NamedTuple):
    home: Home
    id: str
    row: Thread | None

    @property
    def binding(self) -> Binding:
        key = thread_key(self.id)
        return Binding(key, key, {"home": self.home.path, "thread": self.id})

    @property
    def state(self) -> PeerState:
        try:
            if self.home.holder(self.id):
                return "alive"
        except Unreadable:
            return "unknown"
        return "saved" if self.row and not self.row.archived else "gone"


class CodexRoute(Route):
    name = "codex"

    async def resolve(self, address: str) -> Binding:
        return await anyio.to_thread.run_sync(self._resolve, address)

    def _resolve(self, address: str) -> Binding:
        wanted = address.partition(":")[2]
        by_id = THREAD_ID.fullmatch(wanted.lower())
        matches: list[Found] = []
        problem = None
        for home in codex_homes(self.config):
            try:
                rows = home.threads("id = ?", by_id[0]) if by_id else home.threads("name = ?", wanted)
            except Unreadable as error:
                rows, problem = [], error
            found = [Found(home, row.id, row) for row in rows]
            if by_id:  # A thread has no row before its first turn.
                thread = found[0] if found else Found(home, by_id[0], None)
                if thread.state in ("alive", "unknown"):
                    return thread.binding
            matches += found
        usable = [match for match in matches if match.row and not match.row.archived]
        if len(usable) > 1:
            raise ambiguous_address(
                address, (f"{m.binding.address} ({m.state}, in {m.home.path})" for m in usable)
            )
        # A name might also be in use in the home that could not be read.
        if problem and not (by_id and usable):
            raise could_not_check(address, problem)
        if usable:
            return usable[0].binding
        running = [found.binding.address for found in self._loaded()]
        why = "is archived; `codex unarchive` brings it back" if matches else "is neither running nor saved"
        raise unknown_address(address, running, f"The Codex thread {wanted!r} {why}.")

    def _loaded(self) -> list[Found]:
        candidates = [
            Found(home, id_, None) for home in codex_homes(self.config) for id_ in home.lock_files()
        ]
        return [found for found in candidates if found.state != "gone"]

    async def identify(self, caller: Caller) -> Binding | None:
        if not THREAD_ID.fullmatch(caller.codex_thread):
            return None

        def find() -> Binding | None:
            candidates = (Found(home, caller.codex_thread, None) for home in codex_homes(self.config))
            return next((found.binding for found in candidates if found.state != "gone"), None)

        return await anyio.to_thread.run_sync(find)

    def state(self, binding: Binding) -> PeerState:
        found = Found(Home(binding.data["home"]), binding.data["thread"], None)
        if (state := found.state) != "gone":
            return state
        try:
            return found._replace(row=found.home.thread(found.id)).state
        except Unreadable:
            return "unknown"

    def open(self, binding: Binding) -> Receiver:
        return CodexReceiver(binding, self.ledger)

    async def discover(self) -> list[tuple[Binding | None, Agent]]:
        return await anyio.to_thread.run_sync(self._discover)

    def _discover(self) -> list[tuple[Binding | None, Agent]]:
        """Running threads first. An unreadable home is listed too, so that it does not pass for empty."""
        threads = {(found.home, found.id): found for found in self._loaded()}
        unreadable: list[tuple[Binding | None, Agent]] = []
        for home in codex_homes(self.config):
            try:
                for row in home.threads("NOT archived ORDER BY updated_at DESC"):
                    threads[home, row.id] = Found(home, row.id, row)
            except Unreadable as error:
                agent = Agent(
                    address="codex:", route=self.name, state="unknown", folder=home.path, status=str(error)
                )
                unreadable.append((None, agent))
        return [*((found.binding, self._describe(found)) for found in threads.values()), *unreadable]

    def _describe(self, found: Found) -> Agent:
        agent = Agent(address=found.binding.address, route=self.name, state=found.state)
        if found.row:
            agent.name, agent.folder, agent.version = (
                found.row.name,
                found.row.cwd,
                found.row.cli_version or None,
            )
        return agent

    async def examine(self) -> list[Finding]:
        loaded = await anyio.to_thread.run_sync(self._loaded)
        findings = []
        for found in loaded:
            finding = await anyio.to_thread.run_sync(self._examine_thread, found)
            if not finding.fix and not await sending.can_reach(found.home, found.id):
                finding.fix = f"{sending.NO_WAY_IN.detail}. Start the broker from a shell that finds `codex`."
            findings.append(finding)
        idle_homes = [home for home in codex_homes(self.config) if all(f.home != home for f in loaded)]
        for home in idle_homes:
            if fix := await anyio.to_thread.run_sync(self._examine_home, home):
                findings.append(Finding(address=home.path, route=self.name, evidence_readable=False, fix=fix))
        return findings

    def _examine_home(self, home: Home) -> str | None:
        try:
            home.thread("")
        except Unreadable as error:
            return f"{error}. {_CHECK_RECORDS}"
        return None

    def _examine_thread(self, found: Found) -> Finding:
        home = found.home
        finding = Finding(address=found.binding.address, route=self.name, evidence_readable=True)
        try:
            home.holder(found.id)
            row = home.thread(found.id)
            finding.version = (row and row.cli_version) or None
            home.queue(found.id, {})
            if row:
                Rollout.check_readable(home, row)
        except Unreadable as error:
            finding.evidence_readable, finding.fix = False, f"{error}. {_CHECK_RECORDS}"
        return finding
