"""Request bodies sent with a Content-Encoding, decompressed in chunks so that the usual size limits apply."""

import asyncio
import zlib

from starlette.types import Message, Receive

from app.codes.errors import Errors
from app.errors import ServiceError

_CHUNK_BYTES = 2**18
_GZIP_OR_ZLIB = 47  # zlib's wbits: detect either header, and allow the largest window


class DecompressingReceive:
    """Wraps an ASGI `receive`, and gives the body decompressed."""

    def __init__(self, receive: Receive, encoding: bytes) -> None:
        if encoding not in (b"gzip", b"x-gzip", b"deflate"):
            raise Errors.unknown_encoding("Content-Encoding may be gzip or deflate, or be left out.")
        self._receive = receive
        self._decompressor = zlib.decompressobj(_GZIP_OR_ZLIB)
        self._compressed = b""
        self._more_to_come = True
        self._ended = False

    async def __call__(self) -> Message:
        if self._ended:
            return await self._receive()
        if self._compressed or not self._more_to_come:
            await asyncio.sleep(0)  # other requests get their turn
        else:
            message = await self._receive()
            if message["type"] != "http.request":
                return message
            self._compressed = message.get("body", b"")
            self._more_to_come = message.get("more_body", False)
        chunk = self._decompress()
        self._ended = not (chunk or self._compressed or self._more_to_come)
        if self._ended and not self._decompressor.eof:
            raise _broken("it ends too soon")
        return {"type": "http.request", "body": chunk, "more_body": not self._ended}

    def _decompress(self) -> bytes:
        if self._decompressor.eof and self._compressed:
            self._decompressor = zlib.decompressobj(_GZIP_OR_ZLIB)  # gzip may have several members
        try:
            chunk = self._decompressor.decompress(self._compressed, _CHUNK_BYTES)
        except zlib.error as error:
            raise _broken(str(error)) from None
        if not (self._decompressor.eof and not self._compressed):
            self._compressed = (
                self._decompressor.unused_data if self._decompressor.eof else self._decompressor.unconsumed_tail
            )
        return chunk


def _broken(cause: str) -> ServiceError:
    return Errors.broken_gzip(f"The body does not match its Content-Encoding: {cause}.")
