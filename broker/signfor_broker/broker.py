"""Put the parts together, and own their tasks."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial

import anyio
from anyio.abc import TaskGroup

from signfor_broker.audit import Audit
from signfor_broker.backup import refuse_stale_wal, take_up_backup
from signfor_broker.config import Config
from signfor_broker.deadlines import Deadlines
from signfor_broker.directory import Directory
from signfor_broker.dispatch import Dispatch, keep_running
from signfor_broker.events import Events
from signfor_broker.fanout import Fanout
from signfor_broker.filewatch import FileWatch
from signfor_broker.learning.advice import advice_for
from signfor_broker.ledger import BrokerLedger
from signfor_broker.link import open_link
from signfor_broker.loop_brake import LoopBrake
from signfor_broker.mailbox import Mailboxes
from signfor_broker.receipts import Receipts
from signfor_broker.retention import Retention
from signfor_broker.routes.base import Route
from signfor_broker.routes.claude import ClaudeRoute
from signfor_broker.routes.codex import CodexRoute
from signfor_broker.routes.opencode import OpenCodeRoute
from signfor_broker.routes.terminal import TerminalRoute
from signfor_broker.search import Search
from signfor_broker.sending import Sending
from signfor_broker.store.database import Store, open_store
from signfor_broker.store.files import database_path
from signfor_broker.triage import Triage
from signfor_broker.waiting import Waiting


class Broker:
    def __init__(self, store: Store, tasks: TaskGroup) -> None:
        self.config = store.config
        self.store = store
        self._tasks = tasks
        self.stopping = anyio.Event()
        self.files = FileWatch()
        self.routes: dict[str, Route] = {}
        self.directory = Directory(store, self.routes)
        self.receipts = Receipts(store)
        self.receipts.advise = partial(advice_for, store)
        self.waiting = Waiting(store)
        self.mailboxes = Mailboxes(store, self.receipts)
        self.brake = brake = LoopBrake(self.config)
        self.sending = Sending(store, self.directory, brake)
        self.dispatch = Dispatch(store, self.directory, self.routes, self.files, tasks)
        self.triage = Triage(store, self.sending, self.dispatch, brake)
        self.audit = Audit(store, self.directory, self.receipts)
        self.fanout = Fanout(store, self.directory, self.sending, self.waiting, self.receipts)
        self.events = Events(store)
        self.search = Search(store, self.receipts)
        self.ledger = BrokerLedger(self)
        for route_type in ClaudeRoute, CodexRoute, OpenCodeRoute, TerminalRoute:
            self.routes[route_type.name] = route_type(self.config, self.ledger, self.routes)
        self.link = open_link(self)

    def spawn(self, name: str, work: Callable[[], Awaitable[None]]) -> None:
        """Run background work until the broker stops."""
        self._tasks.start_soon(partial(keep_running, work, task=name), name=name)

    async def start(self) -> None:
        await take_up_backup(self.store)
        for name, route in self.routes.items():
            self.spawn(name, route.run)
        self.spawn("files", self.files.run)
        await self.dispatch.resume()
        self.spawn("deadlines", Deadlines(self.store).run)
        if self.config.retention:
            self.spawn("retention", Retention(self.store, self.search, self.config.retention).run)
        if self.link:
            await self.link.start()


@asynccontextmanager
async def open_broker(config: Config) -> AsyncIterator[Broker]:
    refuse_stale_wal(path := database_path(config.home))
    async with (
        open_store(path, config) as store,
        anyio.create_task_group() as writer,
    ):
        # The writer outlives every task that may be waiting for a commit.
        writer.start_soon(store.run_writer)
        async with anyio.create_task_group() as tasks:
            broker = Broker(store, tasks)
            await broker.start()
            yield broker
            tasks.cancel_scope.cancel()
        writer.cancel_scope.cancel()
