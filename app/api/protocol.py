"""uvicorn's fast HTTP protocol, mended for clients that offer HTTP/2.

httptools stops at the head of any request with an `Upgrade` header, so its body would be lost.
"""

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class Protocol(HttpToolsProtocol):
    def _should_upgrade(self) -> bool:
        return True  # so that no answer is begun before the request is read again

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserError:
            self.send_400_response("Invalid HTTP request received.")
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])

    def _decline_upgrade(self, rest: bytes) -> None:
        """Read the request again without its offer, which a server is free to ignore."""
        kept = [b"%s: %s\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        if len(kept) == len(self.headers):
            self.send_400_response("This server is not a proxy.")  # CONNECT
            return
        first_line = b"%s %s HTTP/%s\r\n" % (self.parser.get_method(), self.url, self.scope["http_version"].encode())
        self.parser = httptools.HttpRequestParser(self)
        self.data_received(b"".join([first_line, *kept, b"\r\n", rest]))
