"""The protocol's HTTP endpoints, for one model."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from offramp import _core
from offramp.ray import _protocol
from offramp.ray._batching import Answer, Tensors
from offramp.ray._signature import Signature

_SERVER = {"name": "offramp", "version": _core.version, "extensions": ["binary_tensor_data"]}


@dataclass(frozen=True)
class Endpoints:
    name: str
    signature: Signature
    max_request_bytes: int
    answer: Callable[[Tensors], Awaitable[Answer | Exception]]

    async def respond(self, request: Request) -> Response:
        try:
            return await self._route(request)
        except HTTPException as error:
            return JSONResponse({"error": error.detail}, error.status_code, error.headers)
        except ClientDisconnect:
            return JSONResponse({"error": "the request was cut short"}, 400)
        except _core.Error as error:
            status = 503 if "out of GPU memory" in str(error) else 400
            return JSONResponse({"error": str(error)}, status)
        except Exception as error:
            logging.getLogger("ray.serve").exception("a request failed")
            return JSONResponse({"error": f"the server failed: {error!r}"}, 500)

    async def _route(self, request: Request) -> Response:
        path = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
        match path.strip("/").split("/"):
            case ["v2"]:
                return _got(request, _SERVER)
            case ["v2", "health", "live" | "ready" as state]:
                return _got(request, {state: True})
            case ["v2", "models", name, "versions", version, *action]:
                return await self._route_model(request, name, version, action)
            case ["v2", "models", name, *action]:
                return await self._route_model(request, name, _protocol.MODEL_VERSION, action)
        raise HTTPException(404, f"there is no endpoint {path!r}")

    async def _route_model(
        self, request: Request, name: str, version: str, action: list[str]
    ) -> Response:
        if name != self.name:
            raise HTTPException(404, f"there is no model {name!r}, only {self.name!r}")
        if version != _protocol.MODEL_VERSION:
            raise HTTPException(404, f"the model has no version {version!r}")
        match action:
            case []:
                return _got(request, _protocol.describe_model(name, self.signature))
            case ["ready"]:
                return _got(request, {"name": name, "ready": True})
            case ["infer"]:
                _expect_method(request, "POST")
                return await self._infer(request)
        raise HTTPException(404, f"a model has no endpoint {'/'.join(action)!r}")

    async def _infer(self, request: Request) -> Response:
        body = await self._read(request)
        length = _length(request, _protocol.JSON_LENGTH_HEADER)
        parsed = await asyncio.to_thread(_protocol.parse_request, body, length, self.signature)
        answer = await self.answer(parsed.inputs)
        if isinstance(answer, Exception):
            raise answer
        body, length = await asyncio.to_thread(_protocol.format_response, self.name, parsed, answer)
        if length is None:
            return Response(body, media_type="application/json")
        headers = {_protocol.JSON_LENGTH_HEADER: str(length)}
        return Response(body, headers=headers, media_type="application/octet-stream")

    async def _read(self, request: Request) -> bytes:
        if (encoding := request.headers.get("Content-Encoding", "identity")) != "identity":
            raise HTTPException(415, f"the body is encoded as {encoding!r}; send it uncompressed")
        too_large = HTTPException(
            413, f"the request is larger than max_request_bytes, which is {self.max_request_bytes}"
        )
        if (_length(request, "Content-Length") or 0) > self.max_request_bytes:
            raise too_large
        chunks, size = [], 0
        async for chunk in request.stream():
            size += len(chunk)
            if size > self.max_request_bytes:
                raise too_large
            chunks.append(chunk)
        return b"".join(chunks)


def _got(request: Request, content: object) -> Response:
    _expect_method(request, "GET")
    return JSONResponse(content)


def _expect_method(request: Request, method: str) -> None:
    if request.method != method:
        raise HTTPException(405, f"this endpoint takes {method}", {"Allow": method})


def _length(request: Request, header: str) -> int | None:
    text = request.headers.get(header)
    if text is not None and not (text.isdecimal() and len(text) <= 20):
        raise HTTPException(400, f"{header} is {text!r}, but must be a number of bytes")
    return None if text is None else int(text)
