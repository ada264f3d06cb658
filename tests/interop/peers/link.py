"""A loopback link between one client and the broker, which loses data and breaks on demand."""

import socket
from contextlib import suppress
from threading import Event, Lock, Thread
from typing import Literal

Direction = Literal["to broker", "to client"]


class Link:
    def __init__(self, broker_url: str) -> None:
        self._broker = ("127.0.0.1", int(broker_url.rpartition(":")[2]))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"tcp://127.0.0.1:{self._listener.getsockname()[1]}"
        self._lock = Lock()
        self._ends: list[socket.socket] = []
        self._losing: dict[Direction, Event] = {}
        self._acceptor = Thread(target=self._accept, daemon=True)

    def wait_until_ready(self) -> None:
        self._acceptor.start()

    def lose(self, direction: Direction) -> Event:
        """Discards all that goes one way on this connection. The event says that something has."""
        return self._losing.setdefault(direction, Event())

    def cut(self) -> None:
        """Ends the connection, with whatever is under way in it."""
        with self._lock:
            _shut(*self._ends)
            self._ends = []

    def close(self) -> None:
        _shut(self._listener)
        self._acceptor.join()
        self._listener.close()
        self.cut()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                Thread(target=self._join, args=[self._listener.accept()[0]], daemon=True).start()

    def _join(self, client: socket.socket) -> None:
        with client, suppress(ConnectionError), socket.create_connection(self._broker) as broker:
            with self._lock:
                self._ends += [client, broker]
                losing = self._losing = {}
            answers = Thread(target=_copy, args=[broker, client, "to client", losing], daemon=True)
            answers.start()
            _copy(client, broker, "to broker", losing)
            answers.join()


def _copy(
    source: socket.socket, sink: socket.socket, direction: Direction, losing: dict[Direction, Event]
) -> None:
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        while data := source.recv(1 << 16):
            if direction in losing:
                losing[direction].set()
            else:
                sink.sendall(data)
    _shut(source, sink)


def _shut(*sockets: socket.socket) -> None:
    for each in sockets:
        # The other end may have gone first.
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
