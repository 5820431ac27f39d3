"""One connection to NATS: the subjects, the stream, the claim to this host's name, and packets of any size.

A host publishes only under `signfor.<its name>`, which deploy/nats-accounts.conf enforces:

    signfor.<from>.mail.<to>   frames, through JetStream
    signfor.<from>.call.<to>   knocks, questions and answers, which are of no use later
    signfor.<from>.here        to every host
    signfor.<host>.own.…       what the server, or a rival for the name, sends to that host
"""

import contextlib
import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterator

import anyio
import msgspec
import structlog
from nats import errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import api
from nats.js.errors import BadRequestError

from signfor_broker.link.protocol import Frame, Here, NameTaken, Packet, Unreachable
from signfor_broker.link.settings import Settings
from signfor_broker.message import is_host_name

log = structlog.get_logger()

STREAM = api.StreamConfig(
    name="signfor",
    subjects=["signfor.*.mail.*"],
    retention=api.RetentionPolicy.WORK_QUEUE,
    # The sender keeps each message until the other broker has it, so no body need reach a third disk.
    storage=api.StorageType.MEMORY,
    max_age=60,
    duplicate_window=60,
)
_STREAM_DIFFERS = 10058
_LARGEST_PACKET = 32 << 20
_PART_OVERHEAD = 64
_TIMEOUT = 5

_encode = msgspec.msgpack.Encoder().encode
_decode_packet = msgspec.msgpack.Decoder(Packet).decode
_decode_part = msgspec.msgpack.Decoder(tuple[int, int, bool, bytes]).decode
"""The packet's number, the part's offset, whether it is the last, and its bytes."""


class Connection:
    def __init__(
        self,
        settings: Settings,
        started: float,
        on_packet: Callable[[str, Packet], None],
        on_absent: Callable[[str], None],
    ) -> None:
        """`on_absent` gets the name of a host that was called while nobody listened for it."""
        self._settings = settings
        self._host = settings.host
        self._started = started
        self._on_packet = on_packet
        self._on_absent = on_absent
        self._client = Client()
        self._jetstream = self._client.jetstream(timeout=_TIMEOUT)
        self._own = f"signfor.{self._host}.own"
        self._absent = f"{self._own}.{secrets.token_hex(8)}"
        self._partial: dict[str, tuple[int, bytearray]] = {}
        self._calling = anyio.Lock(fast_acquire=True)
        self._last_error: Exception | None = None
        self._ended = anyio.Event()
        self._end_reason: Unreachable | None = None

    @contextlib.asynccontextmanager
    async def joined(self) -> AsyncIterator[None]:
        try:
            with self._failures():
                await self._connect()
                await self._claim_name()
                await self._open_stream()
                await self._subscribe()
            yield
        finally:
            with anyio.move_on_after(2, shield=True), contextlib.suppress(errors.Error, OSError):
                await self._client.close()

    async def until_lost(self) -> Unreachable:
        await self._ended.wait()
        assert self._end_reason
        return self._end_reason

    def _end(self, reason: Unreachable) -> None:
        self._end_reason = self._end_reason or reason
        self._ended.set()

    @contextlib.contextmanager
    def _failures(self) -> Iterator[None]:
        """Any failure ends the connection. The next one sets everything up again, also on a wiped server."""
        self._last_error = None
        try:
            yield
        except (errors.Error, OSError, ValueError) as error:
            # A refused connection or a missing permission reaches only the callback.
            reason = Unreachable(self._settings.explain(self._last_error or error))
            self._end(reason)
            raise reason from None

    async def _connect(self) -> None:
        async def note(error: Exception) -> None:
            self._last_error = error

        async def closed() -> None:
            self._end(Unreachable(self._settings.explain(errors.ConnectionClosedError())))

        await self._client.connect(
            self._settings.servers,
            name=f"signfor {self._host}",
            inbox_prefix=self._own,
            no_echo=True,
            allow_reconnect=False,
            max_reconnect_attempts=1,
            reconnect_time_wait=0,
            connect_timeout=_TIMEOUT,
            ping_interval=20,
            error_cb=note,
            closed_cb=closed,
            **self._settings.options,
        )

    async def _claim_name(self) -> None:
        """Of two brokers with one name, the one that has run longer keeps it."""
        subject = f"{self._own}.name"

        async def judge(claim: Msg) -> None:
            if claim.subject != subject or not claim.reply.startswith(self._own) or not claim.data.isdigit():
                return
            senior = self._uptime() >= int(claim.data)
            await claim.respond(b"mine" if senior else b"yours")
            if not senior:
                self._end(NameTaken(self._host))

        await self._client.subscribe(subject, cb=judge)
        # A timeout: the server has not yet noticed that our own last connection is dead.
        with contextlib.suppress(errors.NoRespondersError, errors.TimeoutError):
            verdict = await self._client.request(subject, b"%d" % self._uptime(), timeout=2)
            if verdict.data == b"mine":
                raise NameTaken(self._host)
        if self._last_error:
            raise self._last_error

    def _uptime(self) -> int:
        return int((time.monotonic() - self._started) * 1000)

    async def _open_stream(self) -> None:
        try:
            await self._jetstream.add_stream(STREAM)
        except BadRequestError as error:
            if error.err_code != _STREAM_DIFFERS:
                raise
            # An operator may want replicas or limits. Whoever came first must not get to copy or forge mail.
            found = (await self._jetstream.stream_info("signfor")).config
            if found.subjects != STREAM.subjects or any(
                (found.republish, found.sources, found.mirror, found.subject_transform)
            ):
                raise Unreachable(
                    "the stream 'signfor' in NATS has other subjects, or copies messages; delete it"
                ) from None
        await self._add_consumer()

    async def restore_consumer(self) -> None:
        """In a cluster it can be lost while this connection lives on."""
        with self._failures():
            await self._add_consumer()

    async def _add_consumer(self) -> None:
        await self._jetstream.add_consumer(
            "signfor",
            name=self._host,
            durable_name=self._host,
            filter_subject=f"signfor.*.mail.{self._host}",
            deliver_subject=f"{self._own}.mail",
            ack_policy=api.AckPolicy.EXPLICIT,
        )

    async def _subscribe(self) -> None:
        async def from_stream(message: Msg) -> None:
            self._receive(message, ["mail", self._host])
            if message.reply.startswith(f"$JS.ACK.signfor.{self._host}."):
                await message.ack()

        async def called(message: Msg) -> None:
            self._receive(message, ["call", self._host])

        async def greeted(message: Msg) -> None:
            self._receive(message, ["here"])

        async def nobody_listened(message: Msg) -> None:
            self._on_absent(message.subject.rpartition(".")[2])

        await self._client.subscribe(f"{self._own}.mail", cb=from_stream)
        await self._client.subscribe(f"signfor.*.call.{self._host}", cb=called)
        await self._client.subscribe("signfor.*.here", cb=greeted)
        await self._client.subscribe(f"{self._absent}.*", cb=nobody_listened)
        (greeting,) = self._parts(Here(joining=True))
        await self._client.publish(f"signfor.{self._host}.here", greeting)

    def _receive(self, message: Msg, expected: list[str]) -> None:
        # A consumer can be aimed at any subscription, but what it delivers keeps its own subject.
        # What the server copies to a new subject has headers, and our packets have none.
        tokens = message.subject.split(".")
        if tokens[2:] != expected or message.headers or not is_host_name(tokens[1]):
            return
        host = tokens[1]
        try:
            whole = self._assemble(message.subject, *_decode_part(message.data))
            packet = _decode_packet(whole) if whole else None
        except (ValueError, RecursionError):
            log.warning("link_packet_unreadable", host=host)
            return
        if host == self._host:
            # A rival joined while this broker could not object. Joining again settles who stays.
            self._end(Unreachable(f"another broker used the name {host!r}"))
        elif packet:
            self._on_packet(host, packet)

    def _assemble(self, subject: str, number: int, offset: int, last: bool, data: bytes) -> bytearray | None:
        """A packet that has lost a part is dropped whole."""
        begun, whole = self._partial.pop(subject, (None, bytearray()))
        if not offset:
            whole.clear()
        elif (begun, len(whole)) != (number, offset) or offset > _LARGEST_PACKET:
            return None
        whole += data
        if last:
            return whole
        self._partial[subject] = number, whole
        return None

    def _parts(self, packet: Packet) -> list[bytes]:
        data, number = memoryview(_encode(packet)), secrets.randbits(32)
        size = self._client.max_payload - _PART_OVERHEAD
        return [
            _encode((number, offset, offset + size >= len(data), data[offset : offset + size]))
            for offset in range(0, len(data), size)
        ]

    async def send(self, host: str, packet: Packet) -> None:
        parts = self._parts(packet)
        with self._failures(), anyio.fail_after(60):
            if isinstance(packet, Frame):
                for part in parts:
                    await self._jetstream.publish(f"signfor.{self._host}.mail.{host}", part, timeout=30)
                return
            async with self._calling:
                for part in parts:
                    subject = f"signfor.{self._host}.call.{host}"
                    await self._client.publish(subject, part, reply=f"{self._absent}.{host}")
