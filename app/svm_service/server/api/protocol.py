"""uvicorn's fast HTTP protocol, with two changes.

httptools stops at the head of any request with an `Upgrade` header, so the body of a client that offers HTTP/2 would
be lost. And uvicorn writes a reply's head and body separately, though a write costs as much as a prediction.
"""

import asyncio
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_MAX_COALESCED_BYTES = 2**16  # copying a larger body would cost more than a write


class _CoalescingTransport:
    """Holds a reply's head until its body comes, or else until the event loop's next turn."""

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport = transport
        self._loop = loop
        self._head = b""
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if self._head and len(data) <= _MAX_COALESCED_BYTES:
            self._transport.write(self._head + data)
            self._head = b""
        elif not self._head and data[:12] == b"HTTP/1.1 200":
            self._head = bytes(data)
            self._loop.call_soon(self._flush)
        else:
            self._flush()
            self._transport.write(data)

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        if self._head and not self.is_closing():
            self._transport.write(self._head)
        self._head = b""


class Protocol(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.transport = cast(asyncio.Transport, _CoalescingTransport(transport, self.loop))

    def _should_upgrade(self) -> bool:
        return True  # keeps uvicorn from starting the app before `_decline_upgrade` parses the request again

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserError:
            self.send_400_response("Invalid HTTP request received.")
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])

    def _decline_upgrade(self, rest: bytes) -> None:
        """Parse the request again without its Upgrade header, which a server is free to ignore."""
        kept = [b"%s: %s\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        if len(kept) == len(self.headers):
            self.send_400_response("This server is not a proxy.")  # CONNECT
            return
        first_line = b"%s %s HTTP/%s\r\n" % (self.parser.get_method(), self.url, self.scope["http_version"].encode())
        self.parser = httptools.HttpRequestParser(self)
        self.data_received(b"".join([first_line, *kept, b"\r\n", rest]))
