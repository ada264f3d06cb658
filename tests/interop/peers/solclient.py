"""Calls into the public C API of libsolclient, which comes inside Solace's Python package."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, Structure, c_char, c_char_p, c_int, c_uint32, c_void_p
from functools import cache
from importlib.resources import files
from typing import Any

from peers import Refused, RolledBack

OK, END_OF_STREAM, NOT_FOUND, ROLLBACK = 0, 4, 5, 8
LOG_WARNINGS = 4
_ALL_CATEGORIES = 0

_library = ctypes.CDLL(str(files("solace.messaging") / "lib/linux-x86_64/libsolclient.so"))


class _ErrorInfo(Structure):
    _fields_ = [("sub_code", c_int), ("response_code", c_uint32), ("text", c_char * 256)]


class _LogEntry(Structure):
    _fields_ = [("category", c_int), ("level", c_int), ("text", c_char_p)]


class Destination(Structure):
    _fields_ = [("kind", c_int), ("name", c_char_p)]


@cache
def function(name: str, returns: Any = c_int) -> Any:
    found = _library[f"solClient_{name}"]
    found.restype = returns
    return found


def last_error() -> tuple[str, str]:
    """The sub-code and the text of this thread's last failure."""
    error = function("getLastErrorInfo", POINTER(_ErrorInfo))().contents
    sub_code = function("subCodeToString", c_char_p)(error.sub_code).decode()
    return sub_code.removeprefix("SOLCLIENT_SUBCODE_"), error.text.decode()


def call(name: str, *arguments: Any) -> bool:
    """Says whether the call found what it was asked for. Text goes as UTF-8."""
    code = function(name)(*(a.encode() if isinstance(a, str) else a for a in arguments))
    if code not in (OK, END_OF_STREAM, NOT_FOUND):
        raise RolledBack(*last_error()) if code == ROLLBACK else Refused(*last_error())
    return bool(code == OK)


def get(name: str, kind: Any, *arguments: Any) -> Any:
    """Calls a getter whose last argument is its result, and gives None if there is none."""
    result = kind()
    if not call(name, *arguments, ctypes.byref(result)):
        return None
    if kind is c_void_p:
        return result
    return result.value.decode() if kind is c_char_p else result.value


def get_buffer(name: str, length_kind: Any, *arguments: Any) -> bytes | None:
    """Calls a getter that ends in a pointer and a length."""
    start, length = c_void_p(), length_kind()
    if not call(name, *arguments, ctypes.byref(start), ctypes.byref(length)):
        return None
    return ctypes.string_at(start, length.value)


def sized(value: Any) -> tuple[Any, ctypes.c_size_t]:
    """A structure or array as the two arguments that the API takes for it."""
    return ctypes.byref(value), ctypes.c_size_t(ctypes.sizeof(value))


def property_list(prefix: str, **properties: str | int | None) -> Any:
    """Names are the C API's, in lower case and without their prefix. None leaves one out."""
    texts = [
        text.encode()
        for name, value in properties.items()
        if value is not None
        for text in (f"{prefix}_{name}".upper(), value if isinstance(value, str) else f"{value:d}")
    ]
    return (c_char_p * (len(texts) + 1))(*texts, None)


_warnings: list[str] = []


def _on_warning(entry: Any, _argument: int) -> None:
    _warnings.append(entry.contents.text.decode(errors="replace"))


_log_callback = CFUNCTYPE(None, POINTER(_LogEntry), c_void_p)(_on_warning)


def watch_log() -> list[str]:
    """Gives a list that gathers the library's warnings and errors from now on."""
    call("log_setCallback", _log_callback, None)
    call("log_setFilterLevel", _ALL_CATEGORIES, LOG_WARNINGS)
    _warnings.clear()
    return _warnings


call("initialize", LOG_WARNINGS, None)
