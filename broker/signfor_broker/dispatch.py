"""Give each receiver that has work a courier and a watcher of its own, so that none can delay another."""

import sqlite3
from collections.abc import Awaitable, Callable
from functools import partial

import anyio
import structlog
from anyio.abc import TaskGroup

from signfor_broker.courier import Courier
from signfor_broker.directory import Directory
from signfor_broker.filewatch import FileWatch
from signfor_broker.message import MAILBOX, Message, Stage
from signfor_broker.routes.base import Receiver, Route
from signfor_broker.rules import Seen
from signfor_broker.store.database import Store
from signfor_broker.store.rows import UNSETTLED
from signfor_broker.store.transaction import Commit, Tx
from signfor_broker.watcher import Watcher

log = structlog.get_logger()

_LINGER = 60


async def keep_running(work: Callable[[], Awaitable[None]], **context: str) -> None:
    """A fault in one task is logged and the task starts again; it does not take the broker down."""
    while True:
        try:
            return await work()
        except Exception as error:
            if type(error) in (sqlite3.DatabaseError, sqlite3.OperationalError):
                log.error("store_failed", error=str(error), **context)
            else:
                log.exception("task_failed", **context)
        await anyio.sleep(2)


class _Post:
    def __init__(self, store: Store, receiver: Receiver, files: FileWatch) -> None:
        self.receiver = receiver
        self.courier = Courier(store, receiver)
        self.watcher = Watcher(store, receiver, files)
        self.used = True


class Dispatch:
    def __init__(
        self, store: Store, directory: Directory, routes: dict[str, Route], files: FileWatch, tasks: TaskGroup
    ) -> None:
        self._store = store
        self._directory = directory
        self._routes = routes
        self._files = files
        self._tasks = tasks
        self._posts: dict[str, _Post] = {}

    async def resume(self) -> None:
        """Take up what the last run left. A hand-over that it began may have arrived, and is not repeated."""
        keys = [
            key for (key,) in await self._store.scan(f"SELECT DISTINCT receiver FROM messages {UNSETTLED}")
        ]
        pushed = [key for key in keys if key.partition(":")[0] in self._routes]

        def give_up_on_interrupted(tx: Tx) -> None:
            for key in keys:
                for message in tx.at_stage(key, Stage.SENDING):
                    tx.mark(message, Seen.UNCONFIRMED, "the broker stopped during the hand-over")

        # Only if it must: a store that is full or locked can still be read.
        if any(self._store.at_stage(key, Stage.SENDING, limit=1) for key in keys):
            await self._store.write(give_up_on_interrupted)
        self._store.listeners.append(self._follow)
        for key in pushed:
            self._post(key)

    def receiver(self, key: str) -> Receiver:
        return self._post(key).receiver

    async def retract(self, message: Message) -> bool:
        if message.route not in self._routes or message.verdict.final:
            return False
        with anyio.move_on_after(10):
            return await self.receiver(message.receiver).retract(message)
        return False

    async def recalled(self, message: Message) -> Message:
        hosts = self._directory.hosts
        return await hosts.recalled(message) if hosts else message

    def _follow(self, commit: Commit) -> None:
        for message in commit.added:
            if message.route != MAILBOX:
                self._notify(message)
        for message, before in commit.changed:
            if message.route != MAILBOX:
                self._notify(message)
            if before.receiver != message.receiver and (post := self._posts.get(before.receiver)):
                post.courier.wakeup.set()

    def _notify(self, message: Message) -> None:
        key = message.receiver
        if message.route not in self._routes or not (
            message.stage or self._store.backlog[key] or key in self._posts
        ):
            return
        post = self._post(key)
        post.watcher.update(message)
        # A hand-over that was taken back is retried after its own delay, not at once.
        own_doing = message.stage == Stage.SENDING or (
            message.stage == Stage.QUEUED and message.has(Seen.WITHHELD)
        )
        if post.courier.idle or not own_doing:
            post.courier.wakeup.set()

    def _post(self, key: str) -> _Post:
        if not (post := self._posts.get(key)):
            binding = self._directory.binding(key)
            post = self._posts[key] = _Post(
                self._store, self._routes[binding.route].open(binding), self._files
            )
            self._tasks.start_soon(self._serve, key, post)
        post.used = True
        return post

    async def _serve(self, key: str, post: _Post) -> None:
        try:
            async with anyio.create_task_group() as tasks:
                for worker in post.courier, post.watcher:
                    tasks.start_soon(partial(keep_running, worker.run, receiver=key))
                while post.used or post.watcher.watched or not post.courier.idle:
                    post.used = False
                    await anyio.sleep(_LINGER)
                del self._posts[key]
                tasks.cancel_scope.cancel()
        finally:
            with anyio.move_on_after(2, shield=True):
                await post.receiver.aclose()
