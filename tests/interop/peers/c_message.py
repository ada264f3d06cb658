"""Messages, between the JSON form and the vendor's setters and getters."""

from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_bool, c_char_p, c_int, c_int32, c_int64, c_size_t, c_uint8, c_void_p
from ctypes import c_uint32 as c_length
from typing import Any

from peers import Json, c_sdt
from peers.solclient import Destination, call, function, get, get_buffer, sized

_STRINGS = {
    "app_message_id": "ApplicationMessageId",
    "app_message_type": "ApplicationMsgType",
    "correlation_id": "CorrelationId",
    "sender_id": "SenderId",
    "http_content_type": "HttpContentType",
    "http_content_encoding": "HttpContentEncoding",
}

#: The vendor's name, the C type, and what the getter gives when the header is absent.
_NUMBERS: dict[str, tuple[str, Any, int | None]] = {
    "sender_timestamp": ("SenderTimestamp", c_int64, None),
    "sequence_number": ("SequenceNumber", c_int64, None),
    "expiration": ("Expiration", c_int64, 0),
    "ttl_ms": ("TimeToLive", c_int64, 0),
    "priority": ("Priority", c_int32, -1),
}

#: The setter and the getter.
_FLAGS = {
    "is_reply": ("setAsReplyMsg", "isReplyMsg"),
    "dmq_eligible": ("setDMQEligible", "isDMQEligible"),
    "eliding_eligible": ("setElidingEligible", "isElidingEligible"),
    "deliver_to_one": ("setDeliverToOne", "isDeliverToOne"),
}

_BUFFERS = {"xml": "Xml", "user_data": "UserData"}
_CONTEXTS = {"transport_context": 0, "creation_context": 1}
_TRACE_IDS = {"trace_id": ("TraceId", 16), "span_id": ("SpanId", 8)}

#: Every key that can be set.
KEYS = {
    *(*_STRINGS, *_NUMBERS, *_FLAGS, *_BUFFERS, *_CONTEXTS),
    *("destination", "reply_to", "cos", "baggage", "user_properties", "payload"),
}


@contextmanager
def build(message: Json) -> Iterator[c_void_p]:
    """Lends a vendor message."""
    handle: c_void_p = get("msg_alloc", c_void_p)
    try:
        for key, value in message.items():
            _set(handle, key, value)
        yield handle
    finally:
        call("msg_free", byref(handle))


def _set(handle: c_void_p, key: str, value: Any) -> None:
    if key in _STRINGS:
        call(f"msg_set{_STRINGS[key]}", handle, value)
    elif key in _NUMBERS:
        name, c_type, _ = _NUMBERS[key]
        call(f"msg_set{name}", handle, c_type(value))
    elif key in _FLAGS:
        call(f"msg_{_FLAGS[key][0]}", handle, value)
    elif key in _BUFFERS:
        _set_buffer(handle, _BUFFERS[key], value)
    elif key in _CONTEXTS:
        _set_context(handle, _CONTEXTS[key], value)
    elif key == "destination":
        call("msg_setDestination", handle, *sized(c_sdt.to_destination(value)))
    elif key == "reply_to":
        call("msg_setReplyTo", handle, *sized(c_sdt.to_destination(value)))
    elif key == "cos":
        call("msg_setClassOfService", handle, value - 1)
    elif key == "baggage":
        call("msg_tracing_setBaggage", handle, value)
    elif key == "user_properties":
        _set_container(handle, "UserProperty", "map", value)
    elif key == "payload":
        _set_payload(handle, value)
    else:
        raise KeyError(key)


def _set_buffer(handle: c_void_p, name: str, hex_digits: str) -> None:
    data = bytes.fromhex(hex_digits)
    call(f"msg_set{name}", handle, data, len(data))


def _set_container(handle: c_void_p, part: str, kind: str, contents: list[Any]) -> None:
    container, size_hint = c_void_p(), 1024
    call(f"msg_create{part}{kind.title()}", handle, byref(container), size_hint)
    c_sdt.fill(container, kind, contents)


def _set_payload(handle: c_void_p, payload: Json) -> None:
    [(kind, value)] = payload.items()
    if kind == "bytes":
        _set_buffer(handle, "BinaryAttachment", value)
    elif kind == "string":
        call("msg_setBinaryAttachmentString", handle, value)
    else:
        _set_container(handle, "BinaryAttachment", kind, value)


def _set_context(handle: c_void_p, which: int, context: Json) -> None:
    for key, (name, length) in _TRACE_IDS.items():
        identifier = bytes.fromhex(context[key])
        call(f"msg_tracing_set{name}Byte", handle, which, identifier, c_size_t(length))
    call("msg_tracing_setSampled", handle, which, context["sampled"])
    call("msg_tracing_setInjectionStandardByte", handle, which, context["injection"])
    if "trace_state" in context:
        call("msg_tracing_setTraceState", handle, which, context["trace_state"])


def describe(handle: c_void_p) -> Json:
    """All that the vendor's getters report, without what is absent, false or the default."""
    message = {key: get(f"msg_get{name}", c_char_p, handle) for key, name in _STRINGS.items()}
    for key, (name, c_type, absent) in _NUMBERS.items():
        number = get(f"msg_get{name}", c_type, handle)
        message[key] = None if number == absent else number
    getters = {key: getter for key, (_, getter) in _FLAGS.items()}
    for key, getter in {**getters, "discard_indication": "isDiscardIndication"}.items():
        message[key] = function(f"msg_{getter}", c_bool)(handle) or None
    for key, name in _BUFFERS.items():
        data = get_buffer(f"msg_get{name}Ptr", c_length, handle)
        message[key] = data.hex() if data else None
    for key, which in _CONTEXTS.items():
        message[key] = _context(handle, which)

    destination, reply_to = Destination(), Destination()
    if call("msg_getDestination", handle, *sized(destination)):
        message["destination"] = {c_sdt.DESTINATIONS[destination.kind]: destination.name.decode()}
    if call("msg_getReplyTo", handle, *sized(reply_to)):
        message["reply_to"] = c_sdt.from_destination(reply_to)
    if class_of_service := get("msg_getClassOfService", c_int, handle):
        message["cos"] = class_of_service + 1
    if baggage := get_buffer("msg_tracing_getBaggagePtr", c_size_t, handle):
        message["baggage"] = baggage.decode().removesuffix("\0")
    if properties := get("msg_getUserPropertyMap", c_void_p, handle):
        message["user_properties"] = c_sdt.read(properties, "map")
    message["payload"] = _payload(handle)
    return {key: value for key, value in message.items() if value is not None}


def _payload(handle: c_void_p) -> Json | None:
    for kind in ("map", "stream"):
        if container := get(f"msg_getBinaryAttachment{kind.title()}", c_void_p, handle):
            return {kind: c_sdt.read(container, kind)}
    if (text := get("msg_getBinaryAttachmentString", c_char_p, handle)) is not None:
        return {"string": text}
    data = get_buffer("msg_getBinaryAttachmentPtr", c_length, handle)
    return {"bytes": data.hex()} if data else None


def _context(handle: c_void_p, which: int) -> Json | None:
    context: Json = {}
    for key, (name, length) in _TRACE_IDS.items():
        identifier = (c_uint8 * length)()
        if not call(f"msg_tracing_get{name}Byte", handle, which, *sized(identifier)):
            return None
        context[key] = bytes(identifier).hex()
    context["sampled"] = get("msg_tracing_isSampled", c_bool, handle, which)
    context["injection"] = get("msg_tracing_getInjectionStandardByte", c_int, handle, which)
    if state := get_buffer("msg_tracing_getTraceStatePtr", c_size_t, handle, which):
        context["trace_state"] = state.decode()
    return context
