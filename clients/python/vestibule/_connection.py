"""Attested sessions on httpcore's sockets, with and without `async`."""

import ssl
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import anyio
import httpcore

from ._attestation import from_report
from ._errors import Error
from ._native import Client, Session

CHUNK = 256 * 1024


class Base:
    """What the two kinds of connection share."""

    socket: httpcore.NetworkStream | httpcore.AsyncNetworkStream

    def __init__(self, session: Session) -> None:
        self.session = session
        self.attestation = from_report(session.report())

    def take(self, limit: int) -> bytes | None:
        try:
            return self.session.read(limit)
        except Error as error:
            raise httpcore.ReadError(str(error)) from None

    def get_extra_info(self, info: str) -> Any:
        if info == "attestation":
            return self.attestation
        # httpcore drops an idle connection that has anything to read.
        if info == "is_readable" and self.session.is_readable():
            return True
        return self.socket.get_extra_info(info)


class Connection(Base, httpcore.NetworkStream):
    socket: httpcore.NetworkStream

    def __init__(self, session: Session, socket: httpcore.NetworkStream) -> None:
        super().__init__(session)
        self.socket = socket

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        deadline = Deadline(timeout)
        while (data := self.take(max_bytes)) is None:
            self.session.receive(self.socket.read(CHUNK, deadline.left()))
        return data

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        for start in range(0, len(buffer), CHUNK):
            self.socket.write(self.session.write(bytes(buffer[start : start + CHUNK])), timeout)

    def close(self) -> None:
        self.socket.close()

    def start_tls(
        self,
        ssl_context: ssl.SSLContext,
        server_hostname: str | None = None,
        timeout: float | None = None,
    ) -> httpcore.NetworkStream:
        return self


class AsyncConnection(Base, httpcore.AsyncNetworkStream):
    socket: httpcore.AsyncNetworkStream

    def __init__(self, session: Session, socket: httpcore.AsyncNetworkStream) -> None:
        super().__init__(session)
        self.socket = socket

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        deadline = Deadline(timeout)
        while (data := self.take(max_bytes)) is None:
            self.session.receive(await self.socket.read(CHUNK, deadline.left()))
        return data

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        for start in range(0, len(buffer), CHUNK):
            records = self.session.write(bytes(buffer[start : start + CHUNK]))
            await self.socket.write(records, timeout)

    async def aclose(self) -> None:
        await self.socket.aclose()

    async def start_tls(
        self,
        ssl_context: ssl.SSLContext,
        server_hostname: str | None = None,
        timeout: float | None = None,
    ) -> httpcore.AsyncNetworkStream:
        return self


class Backend(httpcore.NetworkBackend):
    """Its connections are attested already, so httpcore's own TLS is left out."""

    def __init__(self, client: Client, is_http: bool) -> None:
        self.client = client
        self.is_http = is_http

    def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[httpcore.SOCKET_OPTION] | None = None,
    ) -> Connection:
        deadline = Deadline(timeout)
        with connecting():
            opening = self.client.open(host, port, self.is_http)
            while True:
                socket = httpcore.SyncBackend().connect_tcp(host, port, deadline.left())
                outcome = None
                try:
                    while outcome is None:
                        socket.write(opening.output(), deadline.left())
                        outcome = opening.receive(socket.read(CHUNK, deadline.left()))
                    if isinstance(outcome, Session):
                        return Connection(outcome, socket)
                finally:
                    if not isinstance(outcome, Session):
                        socket.close()
                time.sleep(deadline.allow(outcome))


class AsyncBackend(httpcore.AsyncNetworkBackend):
    def __init__(self, client: Client) -> None:
        self.client = client

    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[httpcore.SOCKET_OPTION] | None = None,
    ) -> AsyncConnection:
        deadline = Deadline(timeout)
        with connecting():
            opening = self.client.open(host, port, True)
            while True:
                socket = await httpcore.AnyIOBackend().connect_tcp(host, port, deadline.left())
                outcome = None
                try:
                    while outcome is None:
                        await socket.write(opening.output(), deadline.left())
                        outcome = opening.receive(await socket.read(CHUNK, deadline.left()))
                    if isinstance(outcome, Session):
                        return AsyncConnection(outcome, socket)
                finally:
                    if not isinstance(outcome, Session):
                        await socket.aclose()
                await anyio.sleep(deadline.allow(outcome))


class Deadline:
    """One time limit for several waits, so that a parent cannot extend it a byte at a time."""

    def __init__(self, timeout: float | None) -> None:
        self.timeout = timeout
        self.start: float | None = None

    def left(self) -> float | None:
        """The time runs from the first call, so the shortest limit still allows one try."""
        if self.timeout is None:
            return None
        now = time.monotonic()
        if self.start is None:
            self.start = now
        if (seconds := self.timeout - (now - self.start)) <= 0:
            raise httpcore.ReadTimeout("timed out")
        return seconds

    def allow(self, pause: float) -> float:
        if (seconds := self.left()) is not None and pause >= seconds:
            raise Error("the enclave is too busy to sign a document")
        return pause


@contextmanager
def connecting() -> Iterator[None]:
    """Callers take a failure to connect to mean that the request was not sent."""
    try:
        yield
    except httpcore.TimeoutException as error:
        raise httpcore.ConnectTimeout("no document arrived in time") from error
    except httpcore.ConnectError:
        raise
    except httpcore.NetworkError as error:
        cause = "the proxy probably has no enclave that is ready, or the enclave is full"
        raise httpcore.ConnectError(f"the connection was dropped: {cause}") from error
    except Error as error:
        raise httpcore.ConnectError(str(error)) from None
