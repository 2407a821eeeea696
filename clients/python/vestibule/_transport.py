"""httpx's transports. httpcore keeps the pool and speaks HTTP, as it does in httpx's own."""

import ssl
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from typing import Any

import httpcore
import httpx

from ._connection import AsyncBackend, Backend
from ._options import Cert, Policies, make_client

DEFAULT_LIMITS = httpx.Limits(max_connections=100, max_keepalive_connections=20)

# httpx has a class of the same name for each of these, and for each of their subclasses.
FAILURES = (
    httpcore.NetworkError,
    httpcore.ProtocolError,
    httpcore.TimeoutException,
    httpcore.UnsupportedProtocol,
)


class Transport(httpx.BaseTransport):
    """Sends each request on a connection that ends in an enclave that `policy` accepts.

    A request raises `Refusal` if the server is not one, and otherwise httpx's own exceptions.
    `response.extensions["attestation"]` is the connection's `Attestation`.

    `ingress` is the `listen_port` that must answer. `cert` is a PEM file with a client's
    certificate and key, or a pair of files. It is shown only to a key that has been attested.
    """

    def __init__(
        self,
        policy: Policies,
        *,
        ingress: int | None = None,
        cert: Cert | None = None,
        http2: bool = False,
        limits: httpx.Limits = DEFAULT_LIMITS,
    ) -> None:
        backend = Backend(make_client(policy, ingress, cert), is_http=True)
        self._pool = httpcore.ConnectionPool(network_backend=backend, **settings(http2, limits))

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        try:
            response = self._pool.handle_request(to_core(request))
        except FAILURES as error:
            raise to_httpx(error) from error
        return from_core(response, Body(response))

    def close(self) -> None:
        self._pool.close()


class AsyncTransport(httpx.AsyncBaseTransport):
    """As `Transport`, for `httpx.AsyncClient`."""

    def __init__(
        self,
        policy: Policies,
        *,
        ingress: int | None = None,
        cert: Cert | None = None,
        http2: bool = False,
        limits: httpx.Limits = DEFAULT_LIMITS,
    ) -> None:
        backend = AsyncBackend(make_client(policy, ingress, cert))
        self._pool = httpcore.AsyncConnectionPool(
            network_backend=backend, **settings(http2, limits)
        )

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        try:
            response = await self._pool.handle_async_request(to_core(request))
        except FAILURES as error:
            raise to_httpx(error) from error
        return from_core(response, Body(response))

    async def aclose(self) -> None:
        await self._pool.aclose()


class Body(httpx.SyncByteStream, httpx.AsyncByteStream):
    def __init__(self, response: httpcore.Response) -> None:
        self.response = response

    def __iter__(self) -> Iterator[bytes]:
        assert isinstance(self.response.stream, Iterable)
        try:
            yield from self.response.stream
        except FAILURES as error:
            raise to_httpx(error) from error

    async def __aiter__(self) -> AsyncIterator[bytes]:
        assert isinstance(self.response.stream, AsyncIterable)
        try:
            async for part in self.response.stream:
                yield part
        except FAILURES as error:
            raise to_httpx(error) from error

    def close(self) -> None:
        self.response.close()

    async def aclose(self) -> None:
        await self.response.aclose()


def settings(http2: bool, limits: httpx.Limits) -> dict[str, Any]:
    return {
        # It is never used. Without one, httpcore would load its authorities for each connection.
        "ssl_context": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        "http1": not http2,
        "http2": http2,
        "max_connections": limits.max_connections,
        "max_keepalive_connections": limits.max_keepalive_connections,
        "keepalive_expiry": limits.keepalive_expiry,
    }


def to_core(request: httpx.Request) -> httpcore.Request:
    url = request.url
    if url.scheme != "https":
        raise httpx.UnsupportedProtocol("the URL of an enclave must begin with https://")
    # A compressed reply's length would tell the parent of what is in it.
    headers = [pair for pair in request.headers.raw if pair[0].lower() != b"accept-encoding"]
    return httpcore.Request(
        request.method,
        httpcore.URL(scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path),
        headers=[*headers, (b"Accept-Encoding", b"identity")],
        content=request.stream,
        extensions=request.extensions,
    )


def from_core(response: httpcore.Response, body: Body) -> httpx.Response:
    stream = response.extensions["network_stream"]
    extensions = {**response.extensions, "attestation": stream.get_extra_info("attestation")}
    return httpx.Response(
        response.status, headers=response.headers, stream=body, extensions=extensions
    )


def to_httpx(error: Exception) -> Exception:
    kind: type[Exception] = getattr(httpx, type(error).__name__, httpx.TransportError)
    return kind(str(error))
