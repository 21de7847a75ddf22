"""The HTTP server around the gateway."""

import gc
import socket

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from offramp._core import Error

_MOST_HEADER_BYTES = 64 << 10
_DRAIN_SECONDS = 10
_KEEP_ALIVE_SECONDS = 90


def listen(host: str, port: int) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise Error(
            f"cannot listen on {host} at port {port}: {reason}\n"
            "  hint: give another --port or --host"
        ) from None


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


async def serve(listener: socket.socket, application: ASGIApp) -> None:
    """On a signal, the requests that are held get some time to end."""
    config = uvicorn.Config(
        application,
        interface="asgi3",
        http=_Protocol,
        ws="none",
        lifespan="off",
        access_log=False,
        log_level="error",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
    )
    # A full collection would stall every request while it walks Ray's modules.
    gc.freeze()
    await uvicorn.Server(config).serve([listener])


class _Protocol(HttpToolsProtocol):
    """Uvicorn's quick parser has no limit on a request's line and headers."""

    _unfinished_bytes = 0
    _is_in_body = False

    def data_received(self, data: bytes) -> None:
        self._unfinished_bytes += len(data)
        super().data_received(data)
        is_in_headers = not self._is_in_body and not self.transport.is_closing()
        if is_in_headers and self._unfinished_bytes > _MOST_HEADER_BYTES:
            self.send_400_response(f"the headers have more than {_MOST_HEADER_BYTES} bytes")

    def on_headers_complete(self) -> None:
        self._is_in_body = True
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._is_in_body, self._unfinished_bytes = False, 0
        super().on_message_complete()
