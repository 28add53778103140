"""Request bodies sent with a Content-Encoding, unpacked a piece at a time so that the usual limits bound them."""

import asyncio
import zlib

from starlette.types import Message, Receive

from app.codes.errors import Errors
from app.errors import ServiceError

_PIECE = 2**18
_GZIP_OR_ZLIB = 47


class Unpacking:
    def __init__(self, receive: Receive, encoding: bytes) -> None:
        if encoding not in (b"gzip", b"x-gzip", b"deflate"):
            raise Errors.unknown_encoding("Content-Encoding may be gzip or deflate, or be left out.")
        self._receive = receive
        self._unpacker = zlib.decompressobj(_GZIP_OR_ZLIB)
        self._packed = b""
        self._more_to_come = True
        self._ended = False

    async def __call__(self) -> Message:
        if self._ended:
            return await self._receive()
        if self._packed or not self._more_to_come:
            await asyncio.sleep(0)  # other requests get their turn
        else:
            message = await self._receive()
            if message["type"] != "http.request":
                return message
            self._packed = message.get("body", b"")
            self._more_to_come = message.get("more_body", False)
        piece = self._unpack()
        self._ended = not (piece or self._packed or self._more_to_come)
        if self._ended and not self._unpacker.eof:
            raise _broken("it ends too soon")
        return {"type": "http.request", "body": piece, "more_body": not self._ended}

    def _unpack(self) -> bytes:
        if self._unpacker.eof and self._packed:
            self._unpacker = zlib.decompressobj(_GZIP_OR_ZLIB)  # gzip may have several members
        try:
            piece = self._unpacker.decompress(self._packed, _PIECE)
        except zlib.error as error:
            raise _broken(str(error)) from None
        if not (self._unpacker.eof and not self._packed):
            self._packed = self._unpacker.unused_data if self._unpacker.eof else self._unpacker.unconsumed_tail
        return piece


def _broken(cause: str) -> ServiceError:
    return Errors.broken_gzip(f"The body does not match its Content-Encoding: {cause}.")
