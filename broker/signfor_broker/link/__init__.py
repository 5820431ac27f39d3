"""Join brokers on other hosts through NATS. protocol.py says how, and docs/hosts.md what users see."""

from typing import TYPE_CHECKING

from signfor_broker.link.outbox import Outbox

if TYPE_CHECKING:
    from signfor_broker.broker import Broker
    from signfor_broker.link.hosts import Hosts


def open_link(broker: "Broker") -> "Hosts | None":
    if not broker.config.nats:
        if broker.store.value("SELECT 1 FROM link_hosts"):
            # It was joined before. What happens in this run is owed to the others when it joins again.
            Outbox(broker.store)
        return None
    from signfor_broker.link.settings import Settings

    settings = Settings(broker.config)
    # Only now is it known that nats-py is installed.
    from signfor_broker.link.hosts import Hosts

    hosts = broker.directory.hosts = Hosts(broker, settings, Outbox(broker.store))
    return hosts
