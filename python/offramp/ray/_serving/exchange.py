"""One HTTP request and its response, over ASGI."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import NamedTuple

from starlette.types import Receive, Scope, Send

from offramp._core import Error
from offramp.ray._health import is_out_of_memory

CLIENT_LEFT = 499
BODY_PATIENCE = 60
"""The seconds for which a body may stall."""


class Refusal(Exception):
    def __init__(self, status: int, message: str, headers: Mapping[str, str] = {}) -> None:
        super().__init__(status, message, headers)
        self.status, self.message, self.headers = status, message, headers

    @staticmethod
    def of(error: Exception) -> "Refusal":
        if isinstance(error, Refusal):
            return error
        if is_out_of_memory(error):
            return Refusal(503, str(error) or "out of memory")
        if isinstance(error, Error):
            return Refusal(400, str(error))
        return Refusal(500, f"the server failed: {error!r}")


def busy(message: str) -> Refusal:
    return Refusal(503, message, {"Retry-After": "1"})


class Reply(NamedTuple):
    body: bytes
    media_type: str = "application/json"
    headers: Mapping[str, str] = {}
    status: int = 200


def to_json(content: object) -> bytes:
    return _ENCODER.encode(content).encode()


_ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False)


class Exchange:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.method: str = scope["method"]
        self.path: str = scope["path"].removeprefix(scope.get("root_path", ""))
        self._headers: dict[bytes, bytes] = dict(scope["headers"])
        self._receive, self._send = receive, send
        self.is_streaming = False

    def header(self, name: str) -> str | None:
        value = self._headers.get(name.lower().encode())
        return None if value is None else value.decode("latin-1")

    def length(self, header: str) -> int | None:
        text = self.header(header)
        if text is not None and not (text.isdecimal() and len(text) <= 20):
            raise Refusal(400, f"{header} is {text[:200]!r}, but must be a number of bytes")
        return None if text is None else int(text)

    def expect_method(self, method: str) -> None:
        if self.method != method:
            raise Refusal(405, f"this endpoint takes {method}", {"Allow": method})

    async def read(self, limit: int, make_room: Callable[[int], None]) -> bytes:
        if (encoding := self.header("Content-Encoding")) not in (None, "identity"):
            raise Refusal(415, f"the body is encoded as {encoding!r}; send it uncompressed")
        chunks: list[bytes] = []
        size, has_more = 0, True
        while max(size, self.length("Content-Length") or 0) <= limit:
            if not has_more:
                return b"".join(chunks)
            try:
                async with asyncio.timeout(BODY_PATIENCE):
                    message = await self._receive()
            except TimeoutError:
                raise Refusal(408, f"the body stalled for {BODY_PATIENCE} seconds") from None
            if message["type"] == "http.disconnect":
                raise Refusal(CLIENT_LEFT, "the request was cut short")
            chunks.append(message.get("body", b""))
            make_room(len(chunks[-1]))
            size, has_more = size + len(chunks[-1]), message.get("more_body", False)
        raise Refusal(413, f"the request is larger than max_request_bytes, which is {limit}")

    @asynccontextmanager
    async def attended(self) -> AsyncIterator[None]:
        """Cancels the block if the client leaves. The body must have been read."""

        async def watch(deadline: asyncio.Timeout) -> None:
            await self._receive()
            deadline.reschedule(0)

        try:
            async with asyncio.timeout(None) as deadline:
                watcher = asyncio.create_task(watch(deadline))
                try:
                    yield
                finally:
                    watcher.cancel()
        except TimeoutError:
            raise Refusal(CLIENT_LEFT, "the client left") from None

    async def send_events(self, *contents: object) -> None:
        """As server-sent events. `finish` ends them."""
        if not self.is_streaming:
            self.is_streaming = True
            await self._start(
                200, "text/event-stream; charset=utf-8", {"Cache-Control": "no-cache"}
            )
        body = b"".join(b"data: %s\n\n" % to_json(content) for content in contents)
        await self._send({"type": "http.response.body", "body": body, "more_body": True})

    async def finish(self, reply: Reply) -> None:
        if not self.is_streaming:
            headers = {"Content-Length": str(len(reply.body)), **reply.headers}
            await self._start(reply.status, reply.media_type, headers)
        await self._send({"type": "http.response.body", "body": reply.body})

    async def refuse(self, refusal: Refusal) -> None:
        content = {"error": refusal.message}
        if self.is_streaming:
            await self.send_events(content)
        body = b"" if self.is_streaming else to_json(content)
        await self.finish(Reply(body, headers=refusal.headers, status=refusal.status))

    async def _start(self, status: int, media_type: str, headers: Mapping[str, str]) -> None:
        fields = {"Content-Type": media_type, **headers}.items()
        encoded = [(name.lower().encode(), value.encode()) for name, value in fields]
        await self._send({"type": "http.response.start", "status": status, "headers": encoded})
