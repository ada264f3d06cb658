"""A session of the vendor's C API, for what its Python API does not reach."""

import ctypes
from collections.abc import Callable, Iterable
from ctypes import CFUNCTYPE, POINTER, Structure, byref, c_char_p, c_int, c_uint32, c_void_p
from queue import Queue
from threading import Event
from typing import Any

from peers import PATIENCE, Json, c_message
from peers.solclient import call, function, property_list, sized

WAIT_FOR_SUBSCRIPTION = 0x02
_WAIT_FOR_UPDATE = 0x01
_MESSAGE_TAKEN = 1


class EventInfo(Structure):
    """A flow's events have no `tag`."""

    _fields_ = [("kind", c_int), ("response_code", c_uint32), ("text", c_char_p), ("tag", c_void_p)]


class Callbacks:
    """What a session or a flow calls, on the vendor's thread. `on_message` frees its message."""

    def __init__(
        self, on_event: Callable[[EventInfo], None], on_message: Callable[[c_void_p], None] | None
    ) -> None:
        def tell(_source: int, event: Any, _argument: int) -> None:
            on_event(event.contents)

        def take(_source: int, message: int, _argument: int) -> int:
            assert on_message is not None
            on_message(c_void_p(message))
            return _MESSAGE_TAKEN

        self._functions = (
            CFUNCTYPE(None, c_void_p, POINTER(EventInfo), c_void_p)(tell),
            CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p)(take),
        )
        events, messages = (ctypes.cast(each, c_void_p) for each in self._functions)
        #: Three pairs of a callback and its argument, of which the first is obsolete.
        self.table = (c_void_p * 6)(None, None, events, None, on_message and messages, None)


class Connection:
    """Properties are named as in the C API, in lower case and without `SESSION_`."""

    def __init__(self, url: str, callbacks: Callbacks, **properties: str) -> None:
        self._callbacks = callbacks
        self._context, self.handle = c_void_p(), c_void_p()
        own_thread = property_list("context", create_thread=True)
        call("context_create", own_thread, byref(self._context), *sized((c_void_p * 3)()))
        settings = property_list("session", **{"host": url, "username": "tester", **properties})
        call("session_create", settings, self._context, byref(self.handle), *sized(callbacks.table))

    def wait_until_ready(self) -> None:
        call("session_connect", self.handle)

    def close(self) -> None:
        call("session_destroy", byref(self.handle))
        call("context_destroy", byref(self._context))

    def property(self, name: str) -> str:
        text = ctypes.create_string_buffer(512)
        call("session_getProperty", self.handle, f"SESSION_{name.upper()}", *sized(text))
        return text.value.decode()

    def update(self, **properties: str) -> None:
        changes = property_list("session", **properties)
        call("session_modifyClientInfo", self.handle, changes, _WAIT_FOR_UPDATE, None)

    def subscribe(self, topic: str) -> None:
        call("session_topicSubscribeExt", self.handle, WAIT_FOR_SUBSCRIPTION, topic)

    def unsubscribe(self, topic: str) -> None:
        call("session_topicUnsubscribeExt", self.handle, WAIT_FOR_SUBSCRIPTION, topic)

    def round_trip(self) -> None:
        """Returns once the broker has read all that was sent."""
        self.subscribe("never/published")


class Session(Connection):
    """A connection for direct messages."""

    def __init__(self, url: str, **properties: str) -> None:
        #: Clearing this holds up the vendor's thread, as a slow application does.
        self.reading = Event()
        self.reading.set()
        self.events: Queue[str] = Queue()
        self._messages: Queue[c_void_p] = Queue()
        super().__init__(url, Callbacks(self._on_event, self._on_message), **properties)

    def _on_message(self, message: c_void_p) -> None:
        self.reading.wait()
        self._messages.put(message)

    def _on_event(self, event: EventInfo) -> None:
        self.events.put(function("session_eventToString", c_char_p)(event.kind).decode())

    def close(self) -> None:
        self.reading.set()
        super().close()

    def publish(self, messages: Iterable[Json]) -> None:
        """Returns once the broker has dealt with them."""
        for message in messages:
            with c_message.build(message) as handle:
                call("session_sendMsg", self.handle, handle)
        self.round_trip()

    def receive(self) -> Json:
        handle = self._messages.get(timeout=PATIENCE)
        message = c_message.describe(handle)
        call("msg_free", byref(handle))
        return message
