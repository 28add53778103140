"""JSON too large to parse at once, which would take 20 times its size and hold the interpreter lock for seconds.

A long list stays text, and is parsed a piece at a time as it is used.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from svm_service.errors.codes import Errors

LARGE = 2**19  # bytes
_MAX_KEYS = 200_000
_DEPTH_CHANGE = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], dtype=np.int8)
# Parses a piece, given its byte offset in the body.
Parse = Callable[[bytes, int], Any]


class LongList:
    """A JSON list that is parsed lazily. `pieces()` yields its items, a sublist at a time."""

    __hash__ = None  # type: ignore[assignment] # as for any list

    def __init__(self, length: int, pieces: Callable[[], Iterator[list[Any]]]) -> None:
        self._length = length
        self.pieces = pieces

    def __len__(self) -> int:
        return self._length


def pieces_of(values: list[Any] | LongList) -> Iterator[list[Any]]:
    return values.pieces() if isinstance(values, LongList) else iter([values])


def depths_of(body: bytes) -> NDArray[np.int16]:
    """For each byte, the number of brackets that are open after it; -1 inside a string."""
    depths = np.empty(len(body), dtype=np.int16)
    level = 0
    is_inside = False
    is_escaped = False
    for at in range(0, len(body), LARGE):
        piece = b"_" * is_escaped + body[at + is_escaped : at + LARGE]
        if b"\\" in piece:
            piece = piece.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        is_escaped = piece.endswith(b"\\")
        marks = np.frombuffer(piece, dtype=np.uint8)
        inside = np.logical_xor.accumulate(marks == ord('"')) ^ is_inside
        levels = (level + np.cumsum(_DEPTH_CHANGE.take(marks) * ~inside, dtype=np.int32)).clip(0, 30_000)
        depths[at : at + LARGE] = np.where(inside, -1, levels)
        level = int(levels[-1])
        is_inside = bool(inside[-1])
    return depths


class LargeJson:
    def __init__(self, body: bytes, depths: NDArray[np.int16], parse: Parse) -> None:
        self._body = body
        self._bytes = np.frombuffer(body, dtype=np.uint8)
        self._depths = depths
        self._parse = parse

    def value(self, start: int, end: int) -> Any:
        """Parse body[start:end]. A large list becomes a LongList."""
        body = self._body
        text = body[start:end]
        inner = text.strip()
        if len(inner) <= LARGE or inner[:1] not in b"[{":
            return self._parse(text, start)
        start += len(text) - len(text.lstrip())
        end = start + len(inner)
        level = self._depths[start]
        opening = inner[0]
        closing = inner[-1]
        del text, inner  # copies of the body, which each level of nesting would keep
        # Viewed as unsigned, the -1 inside strings becomes the largest value, so the minimum ignores it.
        lowest = self._depths[start : end - 1].view(np.uint16).min()
        # In ASCII, each closing bracket comes two after its opening one.
        if closing != opening + 2 or self._depths[end - 1] != level - 1 or lowest < level:
            raise Errors.invalid_json(f"The body is not JSON: the bracket at byte {start + 1} is not rightly closed.")
        count, cuts = self._commas(start, end - 1, level)
        if opening == ord("["):
            return LongList(count + 1, lambda: (self._items(first + 1, last) for first, last in pairwise(cuts)))
        if count > _MAX_KEYS:
            raise Errors.batch_too_large(f"An object in the JSON has more than {_MAX_KEYS:,} keys.")
        return {key: value for first, last in pairwise(cuts) for key, value in self._members(first + 1, last).items()}

    def _commas(self, start: int, end: int, level: int) -> tuple[int, list[int]]:
        """The number of a container's top-level commas, and offsets that split it into short pieces or single items."""
        count = 0
        cuts = [start]
        for at in range(start, end, LARGE // 2):
            some = slice(at, min(at + LARGE // 2, end))
            commas = np.flatnonzero((self._bytes[some] == ord(",")) & (self._depths[some] == level))
            count += len(commas)
            cuts += sorted({at + int(place) for place in (*commas[:1], *commas[-1:])})
        return count, [*cuts, end]

    def _items(self, start: int, end: int) -> list[Any]:
        if end - start > LARGE:
            return [self.value(start, end)]
        items: list[Any] = self._parse(b"[%b]" % self._body[start:end], start - 1)
        return items or self._parse(b"[,]", start - 1)  # an empty item is invalid, so let the parser raise

    def _members(self, start: int, end: int) -> dict[str, Any]:
        if end - start <= LARGE:
            members: dict[str, Any] = self._parse(b"{%b}" % self._body[start:end], start - 1)
            return members or self._parse(b"{,}", start - 1)
        some = slice(start, start + LARGE)
        colon = start + int(((self._bytes[some] == ord(":")) & (self._depths[some] >= 0)).argmax())
        (key,) = self._parse(b"{%b:0}" % self._body[start:colon], start - 1)
        return {key: self.value(colon + 1, end)}
