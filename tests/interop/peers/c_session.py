"""A session of the vendor's C API, for what its Python API does not reach."""

import ctypes
from collections.abc import Iterable
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_void_p
from queue import Queue
from threading import Event
from typing import Any

from peers import PATIENCE, Json, c_message
from peers.solclient import call, function, sized

_WAIT_FOR_SUBSCRIPTION = 0x02
_WAIT_FOR_UPDATE = 0x01
_MESSAGE_TAKEN = 1

_OnMessage = CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p)
_OnEvent = CFUNCTYPE(None, c_void_p, POINTER(c_int), c_void_p)


def _property_list(properties: dict[str, str]) -> Any:
    texts = [text.encode() for pair in properties.items() for text in pair]
    return (c_char_p * (len(texts) + 1))(*texts, None)


def _session_properties(properties: dict[str, str]) -> Any:
    return _property_list({f"SESSION_{key.upper()}": value for key, value in properties.items()})


def _take(handle: c_void_p) -> Json:
    message = c_message.describe(handle)
    call("msg_free", byref(handle))
    return message


class Session:
    """Properties are named as in the C API, in lower case and without `SESSION_`."""

    def __init__(self, url: str, **properties: str) -> None:
        #: Clearing this holds up the vendor's thread, as a slow application does.
        self.reading = Event()
        self.reading.set()
        self.events: Queue[str] = Queue()
        self._messages: Queue[int] = Queue()
        self._context, self._session = c_void_p(), c_void_p()
        self._callbacks = (_OnEvent(self._on_event), _OnMessage(self._on_message))

        own_thread = _property_list({"CONTEXT_CREATE_THREAD": "1"})
        call("context_create", own_thread, byref(self._context), *sized((c_void_p * 3)()))
        # Three pairs of a callback and its argument, of which the first is obsolete.
        on_event, on_message = (ctypes.cast(each, c_void_p) for each in self._callbacks)
        callbacks = (c_void_p * 6)(None, None, on_event, None, on_message, None)
        settings = _session_properties({"host": url, "username": "tester", **properties})
        call("session_create", settings, self._context, byref(self._session), *sized(callbacks))

    def _on_message(self, _session: int, message: int, _argument: int) -> int:
        self.reading.wait()
        self._messages.put(message)
        return _MESSAGE_TAKEN

    def _on_event(self, _session: int, event: Any, _argument: int) -> None:
        self.events.put(function("session_eventToString", c_char_p)(event[0]).decode())

    def wait_until_ready(self) -> None:
        call("session_connect", self._session)

    def close(self) -> None:
        self.reading.set()
        call("session_destroy", byref(self._session))
        call("context_destroy", byref(self._context))

    def property(self, name: str) -> str:
        text = ctypes.create_string_buffer(512)
        call("session_getProperty", self._session, f"SESSION_{name.upper()}", *sized(text))
        return text.value.decode()

    def update(self, **properties: str) -> None:
        changes = _session_properties(properties)
        call("session_modifyClientInfo", self._session, changes, _WAIT_FOR_UPDATE, None)

    def subscribe(self, topic: str) -> None:
        call("session_topicSubscribeExt", self._session, _WAIT_FOR_SUBSCRIPTION, topic)

    def unsubscribe(self, topic: str) -> None:
        call("session_topicUnsubscribeExt", self._session, _WAIT_FOR_SUBSCRIPTION, topic)

    def publish(self, messages: Iterable[Json]) -> None:
        """Returns once the broker has dealt with them."""
        for message in messages:
            handle = c_message.build(message)
            call("session_sendMsg", self._session, handle)
            call("msg_free", byref(handle))
        self.subscribe("never/published")

    def receive(self) -> Json:
        return _take(c_void_p(self._messages.get(timeout=PATIENCE)))
