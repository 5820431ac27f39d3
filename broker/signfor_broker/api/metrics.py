"""Prometheus metrics. They are read from totals that the store keeps anyway, so sends count nothing."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from signfor.errors import SignforError
from signfor.wire import AuditQuery
from signfor_broker import clock
from signfor_broker.api.endpoints import Call, endpoint
from signfor_broker.api.process import VERSION, health
from signfor_broker.message import MAILBOX
from signfor_broker.store.files import database_path, size_of
from signfor_broker.wording import ATTENTION


@dataclass(eq=False)
class _Readings(Collector):
    metrics: list[Metric]

    def collect(self) -> Iterator[Metric]:
        return iter(self.metrics)


def _gauge(name: str, help: str, label: str, values: Mapping[str, int]) -> Metric:
    family = GaugeMetricFamily(f"signfor_{name}", help, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


@endpoint("GET", "/metrics", media_type="text/plain")
async def metrics(call: Call) -> web.Response:
    """The audit's size, the backlog, the store's health and the process, in Prometheus's text format."""
    broker, store = call.broker, call.broker.store
    try:
        writable = bool(await health(call))
    except SignforError:
        writable = False
    groups = await broker.audit.groups(AuditQuery())
    by_reason, silent = Counter(dict.fromkeys(ATTENTION, 0)), Counter[str]()
    for group in groups:
        by_reason[group.reason] += group.count
        if group.stopped_receiving:
            silent[group.peer] += group.count
    backlog = Counter(dict.fromkeys([MAILBOX, *broker.routes], 0))
    for receiver, count in store.backlog.items():
        backlog[receiver.partition(":")[0]] += count
    oldest = store.value(
        "SELECT created FROM messages INDEXED BY audit_in_order WHERE attention != '' ORDER BY seq LIMIT 1"
    )
    path = database_path(broker.config.home)
    readings = [
        _gauge("info", "The broker's version.", "version", {VERSION: 1}),
        GaugeMetricFamily("signfor_audit_size", "Messages that need attention.", by_reason.total()),
        _gauge("audit_messages", "Messages that need attention, by reason.", "reason", by_reason),
        GaugeMetricFamily(
            "signfor_audit_oldest_age_seconds",
            "Age of the oldest message that needs attention, or 0.",
            (clock.now() - oldest) / 1000 if oldest else 0,
        ),
        _gauge("stopped_receiving", "Messages that left no trace at a running agent.", "peer", silent),
        _gauge("backlog_messages", "Messages that wait for hand-over or for an ack.", "route", backlog),
        CounterMetricFamily(
            "signfor_messages",
            "Messages ever stored.",
            store.value("SELECT coalesce(max(seq), 0) FROM messages"),
        ),
        CounterMetricFamily("signfor_events", "Changes of messages.", broker.events.newest),
        GaugeMetricFamily("signfor_store_writable", "1 if the store has just committed a write.", writable),
        _gauge(
            "store_bytes",
            "Size of the store's files.",
            "file",
            {"database": size_of(path), "wal": size_of(f"{path}-wal")},
        ),
    ]
    link_down = bool(broker.link and broker.link.trouble)
    readings.append(GaugeMetricFamily("signfor_link_down", "1 if NATS is set and not joined.", link_down))
    registry = CollectorRegistry()
    registry.register(_Readings(readings))
    ProcessCollector(registry=registry)
    return web.Response(body=generate_latest(registry), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})
