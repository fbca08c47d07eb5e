"""Vectors and lists in the format of R's `serialize(x, NULL, xdr = FALSE, version = 2)`.

R then reads and writes each message in one call of compiled code. An item is a word of flags,
whose low byte is its type, then its length and contents, then its attributes.
"""

import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

NA_INTEGER = -(2**31)
NA_REAL = np.uint64(0x7FF00000000007A2).view(float)  # a NaN whose low word is 1954

_SYMBOL, _PAIR, _CHARACTERS, _LOGICAL, _INTEGER, _DOUBLE, _TEXT = 1, 2, 9, 10, 13, 14, 16
_LIST, _RAW, _NULL, _REFERENCE = 19, 24, 254, 255
_IS_OBJECT, _HAS_ATTRIBUTES, _HAS_TAG, _IS_UTF8, _IS_ASCII = (
    1 << 8,
    1 << 9,
    1 << 10,
    1 << 15,
    1 << 18,
)
_ONE, _TWO = struct.Struct("=i"), struct.Struct("=ii")
_HEADER = b"B\n" + struct.pack("=iii", 2, 0x040000, 0x020300)  # the format; writer; oldest reader

NULL = _ONE.pack(_NULL)


class Vector(NamedTuple):
    """Numbers are an array, with NaN for NA. Texts and a list's items are lists. Raw is bytes."""

    items: Any
    attributes: dict[str, "Vector"]
    is_list: bool

    def get(self, attribute: str) -> Any:
        """An attribute's items, or None."""
        found = self.attributes.get(attribute)
        return None if found is None else found.items


def read(content: bytes) -> Any:
    """A Vector, or None for NULL."""
    return _Reader(content).item()


class _Reader:
    def __init__(self, content: bytes) -> None:
        self._content, self._at = content, len(_HEADER)
        self._symbols: list[str] = []  # a symbol's later uses refer to its first

    def item(self) -> Any:
        [flags] = _ONE.unpack_from(self._content, self._at)
        self._at += 4
        kind = flags & 0xFF
        if kind == _NULL:
            return None
        if kind == _REFERENCE:
            return self._symbols[(flags >> 8) - 1]
        if kind == _SYMBOL:
            self._symbols.append(name := self.item())
            return name
        if kind == _PAIR:  # a name, its value, and the further pairs
            return {self.item(): self.item()} | (self.item() or {})
        [length] = _ONE.unpack_from(self._content, self._at)
        self._at += 4
        if kind == _CHARACTERS:
            return self._bytes(length).decode(errors="replace") if length >= 0 else None
        items = self._items(kind, length)
        return Vector(items, self.item() if flags & _HAS_ATTRIBUTES else {}, kind == _LIST)

    def _items(self, kind: int, length: int) -> Any:
        if kind == _DOUBLE:
            return np.frombuffer(self._bytes(8 * length))
        if kind in (_TEXT, _LIST):
            return [self.item() for _ in range(length)]
        if kind == _RAW:
            return self._bytes(length)
        whole = np.frombuffer(self._bytes(4 * length), np.int32)
        if NA_INTEGER in whole:
            return np.where(whole == NA_INTEGER, np.nan, whole)
        return whole.astype(bool if kind == _LOGICAL else int)

    def _bytes(self, count: int) -> bytes:
        self._at += count
        return self._content[self._at - count : self._at]


def message(item: bytes) -> bytes:
    """What `unserialize` takes, for an item made by one of the functions below."""
    return _HEADER + item


def doubles(values: np.ndarray, **attributes: bytes) -> bytes:
    return _vector(_DOUBLE, values.size, _with_na(values).tobytes("F"), attributes)


def columns(matrix: np.ndarray) -> list[bytes]:
    """Each column as `doubles`."""
    start = _TWO.pack(_DOUBLE, len(matrix))
    return [start + column.tobytes() for column in _with_na(matrix).T]


def _with_na(values: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), NA_REAL, values)


def integers(values: Any, **attributes: bytes) -> bytes:
    array = np.asarray(values, np.int32)
    return _vector(_INTEGER, array.size, array.tobytes("F"), attributes)


def logicals(values: np.ndarray, **attributes: bytes) -> bytes:
    return _vector(_LOGICAL, values.size, values.astype(np.int32).tobytes("F"), attributes)


def texts(values: Sequence[str | None], **attributes: bytes) -> bytes:
    return _vector(_TEXT, len(values), b"".join(map(_characters, values)), attributes)


def raw(content: bytes) -> bytes:
    return _vector(_RAW, len(content), content, {})


def listed(items: Sequence[bytes], **attributes: bytes) -> bytes:
    return _vector(_LIST, len(items), b"".join(items), attributes)


def _vector(kind: int, length: int, content: bytes, attributes: Mapping[str, bytes]) -> bytes:
    if not attributes:
        return _TWO.pack(kind, length) + content
    flags = kind | _HAS_ATTRIBUTES | (_IS_OBJECT if "class" in attributes else 0)
    pairs = (
        _TWO.pack(_PAIR | _HAS_TAG, _SYMBOL) + _characters(name) + value
        for name, value in attributes.items()
    )
    return b"".join([_TWO.pack(flags, length), content, *pairs, NULL])


def _characters(text: str | None) -> bytes:
    if text is None:
        return _TWO.pack(_CHARACTERS, -1)
    content = text.encode()
    encoding = _IS_ASCII if text.isascii() else _IS_UTF8
    return _TWO.pack(_CHARACTERS | encoding, len(content)) + content
