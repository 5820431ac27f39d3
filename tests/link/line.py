"""The line between one broker and NATS, which can fail at an exact point."""

import contextlib
import select
import socket
import threading


class Line:
    """Passes bytes on until `trigger` comes from NATS. Then it swallows the broker's, until `mend`.

    With `delivers` the broker still gets the triggering packet, and only its answer is lost.
    """

    def __init__(self, nats, trigger, *, delivers):
        self.broken = threading.Event()
        self._nats, self._trigger, self._delivers = nats, trigger.encode(), delivers
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._open = []
        self._port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def url(self, host):
        return self._nats.url(host).replace(f":{self._nats.port}", f":{self._port}")

    def mend(self):
        """Hang up, so that the broker connects again."""
        self._trigger = None
        for end in self._open:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=self._listener.accept()[:1], daemon=True).start()

    def _carry(self, broker):
        with (
            contextlib.suppress(OSError),
            broker,
            socket.create_connection(("127.0.0.1", self._nats.port)) as nats,
        ):
            self._open.append(broker)
            broken = False
            while True:
                source = select.select([broker, nats], [], [])[0][0]
                if not (data := source.recv(1 << 16)):
                    return
                if source is nats and self._trigger and self._trigger in data:
                    broken = True
                    self.broken.set()
                if source is nats and (self._delivers or not broken):
                    broker.sendall(data)
                elif source is broker and not broken:
                    nats.sendall(data)
