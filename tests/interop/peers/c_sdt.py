"""Structured data, between the JSON form and the vendor's containers."""

import ctypes
import math
from ctypes import Structure, Union, byref, c_char_p, c_int, c_uint32, c_void_p
from typing import Any

from peers import Json
from peers.solclient import Destination, call, sized

#: In the order of the vendor's field types.
TYPES = (
    *("bool", "u8", "i8", "u16", "i16", "u32", "i32", "u64", "i64", "char", "string", "bytes"),
    *("f32", "f64", "map", "stream", "null", "destination", "smf"),
)

#: In the order of the vendor's destination types.
DESTINATIONS = ("topic", "queue", "temp_topic", "temp_queue")

#: What the vendor's API calls each scalar, and how C holds it.
_SCALARS: dict[str, tuple[str, Any]] = {
    "bool": ("Boolean", ctypes.c_bool),
    "u8": ("Uint8", ctypes.c_uint8),
    "i8": ("Int8", ctypes.c_int8),
    "u16": ("Uint16", ctypes.c_uint16),
    "i16": ("Int16", ctypes.c_int16),
    "u32": ("Uint32", ctypes.c_uint32),
    "i32": ("Int32", ctypes.c_int32),
    "u64": ("Uint64", ctypes.c_uint64),
    "i64": ("Int64", ctypes.c_int64),
    "char": ("Wchar", ctypes.c_uint32),
    "f32": ("Float", ctypes.c_float),
    "f64": ("Double", ctypes.c_double),
}


class _Value(Union):
    _fields_ = [
        *((name, kind) for name, (_, kind) in _SCALARS.items()),
        ("pointer", c_void_p),
        ("destination", Destination),
    ]


class _Field(Structure):
    _fields_ = [("type", c_int), ("length", c_uint32), ("value", _Value)]


def to_destination(destination: Json) -> Destination:
    [(kind, name)] = destination.items()
    return Destination(DESTINATIONS.index(kind), name.encode())


def from_destination(destination: Destination) -> Json:
    """As a value, a temporary destination differs from others only in its name."""
    return {DESTINATIONS[destination.kind].removeprefix("temp_"): destination.name.decode()}


def fill(container: c_void_p, kind: str, contents: list[Any]) -> None:
    """Writes a map's or a stream's contents, and closes it."""
    for item in contents:
        key, value = item if kind == "map" else (None, item)
        _add(container, key, value)
    call("container_closeMapStream", byref(container))


def _add(container: c_void_p, key: str | None, typed: Json) -> None:
    [(kind, value)] = typed.items()
    match kind:
        case "null":
            call("container_addNull", container, key)
        case "string":
            call("container_addString", container, value, key)
        case "bytes" | "smf":
            data = bytes.fromhex(value)
            adder = "container_addSmf" if kind == "smf" else "container_addByteArray"
            call(adder, container, data, len(data), key)
        case "topic" | "queue":
            call("container_addDestination", container, *sized(to_destination(typed)), key)
        case "map" | "stream":
            inner = c_void_p()
            call(f"container_openSub{kind.title()}", container, byref(inner), key)
            fill(inner, kind, value)
        case _:
            name, c_type = _SCALARS[kind]
            number = float(value) if isinstance(value, str) else value
            call(f"container_add{name}", container, c_type(number), key)


def read(container: c_void_p, kind: str) -> list[Any]:
    """Reads a map's or a stream's contents, and closes it."""
    contents: list[Any] = []
    field, key = _Field(), c_char_p()
    while call("container_getNextField", container, *sized(field), byref(key)):
        name = (key.value or b"").decode()
        contents.append([name, _from_field(field)] if kind == "map" else _from_field(field))
    call("container_closeMapStream", byref(container))
    return contents


def _from_field(field: _Field) -> Json:
    if field.type < 0:
        raise ValueError("the vendor's client does not know this field")
    value = field.value
    match kind := TYPES[field.type]:
        case "null":
            return {kind: None}
        case "string":
            return {kind: ctypes.string_at(value.pointer).decode()}
        case "bytes" | "smf":
            return {kind: ctypes.string_at(value.pointer, field.length).hex()}
        case "destination":
            return from_destination(value.destination)
        case "map" | "stream":
            return {kind: read(c_void_p(value.pointer), kind)}
        case _:
            number = getattr(value, kind)
            return {kind: number if math.isfinite(number) else str(number)}
