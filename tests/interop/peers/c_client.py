"""Guaranteed messaging through the vendor's C API."""

import ctypes
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from ctypes import byref, c_bool, c_char_p, c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from functools import partial
from queue import Queue
from typing import Any
from uuid import uuid4

from peers import PATIENCE, Json, Refused, c_message, c_sdt, guaranteed
from peers.c_session import WAIT_FOR_SUBSCRIPTION, Callbacks, Connection, EventInfo
from peers.guaranteed import (
    DeliveryMode,
    Endpoint,
    Flow,
    FlowOptions,
    Message,
    Publication,
    Settlement,
)
from peers.solclient import Destination, call, function, get, last_error, property_list, sized

_MODES: dict[int, DeliveryMode] = {0x00: "Direct", 0x10: "Persistent", 0x20: "NonPersistent"}
_MODE_NUMBERS = {name: number for number, name in _MODES.items()}
_SETTLEMENTS = {"Accepted": 0, "Failed": 2, "Rejected": 3}
_QUEUE, _TOPIC_ENDPOINT = 2, 3
_AUTO_ACK, _CLIENT_ACK = 1, 2
_WAIT, _IGNORE_EXISTENCE = 0x01, 0x02

_REJECTED, _ACKNOWLEDGED, _UNSUBSCRIBE_REFUSED, _UNSUBSCRIBED = 3, 6, 9, 10
_SESSION_EVENTS = {13: "reconnected", 20: "republishing"}
_FLOW_EVENTS = {1: "down", 2: "down", 5: "active"}


def _settings(endpoint: Endpoint) -> dict[str, Any]:
    return {
        "accesstype": 0 if endpoint.non_exclusive else None,
        "permission": endpoint.others_may and endpoint.others_may[0],
        "quota_mb": endpoint.quota_mb,
        "maxmsg_size": endpoint.max_message_size,
    }


def _kind(endpoint: Endpoint) -> int:
    return _QUEUE if endpoint.topic is None else _TOPIC_ENDPOINT


def _endpoint_properties(endpoint: Endpoint) -> Any:
    return property_list("endpoint", id=_kind(endpoint), name=endpoint.name, **_settings(endpoint))


def _flow_properties(endpoint: Endpoint, options: FlowOptions, **more: Any) -> Any:
    return property_list(
        "flow",
        bind_entity_id=_kind(endpoint),
        bind_entity_durable=not endpoint.temporary,
        bind_name=endpoint.name,
        topic=endpoint.topic,
        active_flow_ind=options.active_indication,
        browser=options.browse or None,
        no_local=options.no_local,
        start_state=not options.stopped,
        windowsize=options.window,
        selector=options.selector,
        **more,
    )


def _parts(message: Publication) -> Json:
    return {"destination": message.destination, "payload": {"string": message.text}}


@contextmanager
def _build(parts: Json, mode: DeliveryMode = "Persistent") -> Iterator[c_void_p]:
    with c_message.build(parts) as handle:
        call("msg_setDeliveryMode", handle, _MODE_NUMBERS[mode])
        yield handle


class Client(guaranteed.Client):
    """Further properties are those of a `Connection`."""

    def __init__(self, url: str, **properties: str) -> None:
        super().__init__()
        self._unsubscribed: Queue[Refused | None] = Queue()
        #: Frees messages, and keeps callbacks alive, until the session has gone.
        self._held = ExitStack()
        callbacks = Callbacks(self._on_event, partial(self._deliver, self.inbox))
        retries = {"reconnect_retries": "-1", "reconnect_retry_wait_ms": "100"}
        self.connection = Connection(url, callbacks, **retries | properties)
        self._session = self.connection.handle

    def _on_event(self, event: EventInfo) -> None:
        refusal = None
        if event.kind in (_REJECTED, _UNSUBSCRIBE_REFUSED):
            refusal = Refused(*last_error())
        if event.kind in (_UNSUBSCRIBE_REFUSED, _UNSUBSCRIBED):
            self._unsubscribed.put(refusal)
        elif event.kind in (_REJECTED, _ACKNOWLEDGED) and event.tag:
            self._outcomes.put((event.tag, refusal))
        elif event.kind in _SESSION_EVENTS:
            self.inbox.events.put(_SESSION_EVENTS[event.kind])

    def _deliver(self, inbox: guaranteed.Inbox, handle: c_void_p) -> None:
        inbox.messages.put(self.adopt(handle))

    def adopt(self, handle: c_void_p) -> Message:
        """Reads a received message, and keeps it until the session closes."""
        self._held.callback(call, "msg_free", byref(handle))
        destination = Destination()
        call("msg_getDestination", handle, *sized(destination))
        mode = _MODES[get("msg_getDeliveryMode", c_uint32, handle)]
        is_direct = mode == "Direct"
        return Message(
            handle=handle,
            destination=c_sdt.from_destination(destination),
            text=get("msg_getBinaryAttachmentString", c_char_p, handle),
            delivery_mode=mode,
            redelivered=function("msg_isRedelivered", c_bool)(handle),
            delivery_count=None if is_direct else _delivery_count(handle),
            replication_id=None if is_direct else _replication_id(handle),
        )

    def _send(self, message: Publication, token: int) -> None:
        with _build(_parts(message), message.delivery_mode) as handle:
            call("msg_setCorrelationTagPtr", handle, c_void_p(token), 0)
            call("session_sendMsg", self._session, handle)

    def send_whole(self, message: Json) -> None:
        """Sends a persistent message in the JSON form, whose outcome is not reported."""
        with _build(message) as handle:
            call("session_sendMsg", self._session, handle)

    def _bind(self, endpoint: Endpoint, options: FlowOptions) -> Flow:
        properties = _flow_properties(
            endpoint,
            options,
            ackmode=_AUTO_ACK if options.acks == "automatic" else _CLIENT_ACK,
            required_outcome_failed=options.acks == "any outcome",
            required_outcome_rejected=options.acks == "any outcome",
            ack_timer_ms=20,
        )
        flow = self.create_flow("session", self._session, properties)
        flow.name = endpoint.name
        if endpoint.temporary and endpoint.topic is None:
            destination = Destination()
            call("flow_getDestination", flow.handle, *sized(destination))
            flow.name = destination.name.decode()
        return flow

    def create_flow(self, owner: str, handle: c_void_p, properties: Any) -> Flow:
        """A transacted session's flow has no callback for messages."""
        flow = Flow(handle=c_void_p())

        def on_event(event: EventInfo) -> None:
            if event.kind in _FLOW_EVENTS:
                flow.events.put(_FLOW_EVENTS[event.kind])

        on_message = partial(self._deliver, flow) if owner == "session" else None
        callbacks = Callbacks(on_event, on_message)
        self._held.callback(lambda: callbacks)
        call(f"{owner}_createFlow", properties, handle, byref(flow.handle), *sized(callbacks.table))
        return flow

    def wait_until_ready(self) -> None:
        self.connection.wait_until_ready()

    def close(self) -> None:
        if self._session:
            self.connection.close()
            self._held.close()

    def subscribe(self, topic: str) -> None:
        self.connection.subscribe(topic)

    def provision(self, endpoint: Endpoint, flags: int = _IGNORE_EXISTENCE) -> None:
        arguments = (_endpoint_properties(endpoint), self._session, _WAIT | flags)
        call("session_endpointProvision", *arguments, None, None, c_size_t(0))

    def deprovision(self, endpoint: Endpoint, flags: int = _IGNORE_EXISTENCE) -> None:
        properties = _endpoint_properties(Endpoint(endpoint.name, endpoint.topic))
        call("session_endpointDeprovision", properties, self._session, _WAIT | flags, None)

    def subscribe_queue(self, queue: str, topic: str) -> None:
        self._change_queue("session_endpointTopicSubscribe", queue, topic)

    def unsubscribe_queue(self, queue: str, topic: str) -> None:
        self._change_queue("session_endpointTopicUnsubscribe", queue, topic)

    def _change_queue(self, name: str, queue: str, topic: str) -> None:
        properties = _endpoint_properties(Endpoint(queue))
        call(name, properties, self._session, WAIT_FOR_SUBSCRIPTION, topic, None)

    def unsubscribe_topic_endpoint(self, name: str) -> None:
        call("session_dteUnsubscribe", self._session, name, None)
        if refusal := self._unsubscribed.get(timeout=PATIENCE):
            raise refusal

    def start(self, flow: Flow) -> None:
        call("flow_start", flow.handle)

    def unbind(self, flow: Flow) -> None:
        call("flow_destroy", byref(flow.handle))
        self.connection.round_trip()

    def settle(self, flow: Flow, message: Message, settlement: Settlement = "Accepted") -> None:
        message_id = c_uint64(get("msg_getMsgId", c_uint64, message.handle))
        call("flow_settleMsg", flow.handle, message_id, _SETTLEMENTS[settlement])

    def request(self, replies: Flow, message: Publication) -> Message:
        """The C API has no call for this: an application addresses the reply and matches it."""
        correlation_id = str(uuid4())
        headers = {"reply_to": {"temp_queue": replies.name}, "correlation_id": correlation_id}
        self.send_whole(_parts(message) | headers)
        reply = replies.receive()
        assert get("msg_getCorrelationId", c_char_p, reply.handle) == correlation_id
        return reply

    def reply(self, request: Message, text: str) -> None:
        with _build({"payload": {"string": text}}) as handle:
            call("session_sendReply", self._session, request.handle, handle)

    def open_transacted(self) -> guaranteed.Transacted:
        return _Transacted(self)


def _delivery_count(handle: c_void_p) -> int | None:
    try:
        count: int = get("msg_getDeliveryCount", c_int32, handle)
    except Refused:
        return None
    return count


def _replication_id(handle: c_void_p) -> str | None:
    identifier, text = ctypes.create_string_buffer(16), ctypes.create_string_buffer(64)
    if not call("msg_getReplicationGroupMessageId", handle, *sized(identifier)):
        return None
    call("replicationGroupMessageId_toString", *sized(identifier), *sized(text))
    return text.value.decode()


class _Transacted(guaranteed.Transacted):
    def __init__(self, client: Client) -> None:
        self._client, self._handle = client, c_void_p()
        session = client.connection.handle
        call("session_createTransactedSession", None, session, byref(self._handle), None)

    def bind(self, endpoint: Endpoint) -> None:
        properties = _flow_properties(endpoint, FlowOptions())
        self._flow = self._client.create_flow("transactedSession", self._handle, properties)

    def receive(self) -> Message:
        handle = c_void_p()
        call("flow_receiveMsg", self._flow.handle, byref(handle), PATIENCE * 1000)
        if not handle:
            raise TimeoutError("the vendor's transacted flow got nothing")
        return self._client.adopt(handle)

    def send(self, message: Publication) -> None:
        with _build(_parts(message), message.delivery_mode) as handle:
            call("transactedSession_sendMsg", self._handle, handle)

    def commit(self) -> None:
        call("transactedSession_commit", self._handle)

    def rollback(self) -> None:
        call("transactedSession_rollback", self._handle)
