"""Calls into the public C API of libsolclient, which comes inside Solace's Python package."""

import ctypes
from ctypes import Structure, c_char, c_char_p, c_int, c_uint32, c_void_p
from importlib.resources import files
from typing import Any

OK, END_OF_STREAM, NOT_FOUND = 0, 4, 5
LOG_ERRORS_ONLY = 3

_library = ctypes.CDLL(str(files("solace.messaging") / "lib/linux-x86_64/libsolclient.so"))


class _ErrorInfo(Structure):
    _fields_ = [("sub_code", c_int), ("response_code", c_uint32), ("text", c_char * 256)]


class Destination(Structure):
    _fields_ = [("kind", c_int), ("name", c_char_p)]


class VendorError(Exception):
    """A failed call. Its text starts with the name of the sub-code."""


def function(name: str, returns: Any = c_int) -> Any:
    found = _library[f"solClient_{name}"]
    found.restype = returns
    return found


def call(name: str, *arguments: Any) -> bool:
    """Says whether the call found what it was asked for. Text goes as UTF-8."""
    code = function(name)(*(a.encode() if isinstance(a, str) else a for a in arguments))
    if code not in (OK, END_OF_STREAM, NOT_FOUND):
        error = function("getLastErrorInfo", ctypes.POINTER(_ErrorInfo))().contents
        sub_code = function("subCodeToString", c_char_p)(error.sub_code).decode()
        raise VendorError(f"{sub_code} from {name}: {error.text.decode()}")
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


call("initialize", LOG_ERRORS_ONLY, None)
