"""An attested stream of bytes, for any protocol."""

import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Lock
from types import TracebackType
from typing import final

import httpcore

from ._attestation import Attestation
from ._connection import CHUNK, Backend, Connection
from ._options import Cert, Policies, make_client

LINGER_SECONDS = 5


@final
class Stream:
    """Bytes to and from an accepted enclave. One thread may read while others write.

    A failure is a `ConnectionError` or a `TimeoutError`. Leaving a `with` block without an
    exception ends this side's half, and drops input until the enclave has ended its own. If that
    takes over five seconds and over `timeout`, it fails, since output may then be lost.
    """

    attestation: Attestation
    timeout: float | None
    """The seconds that a read or a write may wait. At first there is no limit."""

    def __init__(self, connection: Connection) -> None:
        self.attestation = connection.attestation
        self.timeout = None
        self._connection = connection
        self._reading = Lock()
        self._writing = Lock()
        self._may_write = True
        self._has_failed = False
        self._has_dropped_input = False

    def recv(self, size: int = 65536) -> bytes:
        """Returns up to `size` bytes. It returns none only at a clean end, and fails at a cut."""
        if size < 1:
            raise ValueError("the size must be at least 1")
        with self._reading, self._noting_failure():
            if self._has_dropped_input:
                raise ConnectionError("the stream was closed with input unread")
            return self._connection.read(size, positive(self.timeout))

    def sendall(self, data: bytes) -> None:
        """Sends all of `data`. After a failure nothing more can be sent, not even a clean end."""
        with self._writing, self._noting_failure():
            if not self._may_write:
                raise BrokenPipeError("the stream's output has ended")
            self._may_write = False
            self._connection.write(data, positive(self.timeout))
            self._may_write = True

    def shutdown(self) -> None:
        """Ends this side's half cleanly. The enclave can go on sending."""
        with self._writing, self._noting_failure():
            self._end_output(self.timeout)

    def close(self) -> None:
        """Closes the socket. Before `shutdown`, the enclave sees that as a cut."""
        self._has_failed = True
        # A close alone would not wake a thread that waits in `recv`.
        with suppress(OSError):
            self._connection.get_extra_info("socket").shutdown(socket.SHUT_RDWR)
        self._connection.close()

    def __enter__(self) -> "Stream":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            if error is None and not self._has_failed:
                self._linger(max(LINGER_SECONDS, self.timeout or 0))
        finally:
            self.close()

    def _end_output(self, timeout: float | None) -> None:
        if self._may_write:
            self._may_write = False
            self._connection.socket.write(self._connection.session.shut_down(), positive(timeout))

    def _linger(self, seconds: float) -> None:
        """To close a socket that gets more input would destroy what is still on its way out."""
        end = time.monotonic() + seconds

        def left() -> float:
            if (remaining := end - time.monotonic()) <= 0:
                raise TimeoutError
            return remaining

        try:
            # If the enclave has left, its output says how.
            with holding(self._writing, left()), suppress(ConnectionError), as_socket_errors():
                self._end_output(left())
            with holding(self._reading, left()), as_socket_errors():
                while self._connection.read(CHUNK, left()):
                    self._has_dropped_input = True
        except TimeoutError:
            raise TimeoutError(
                f"the enclave did not end the stream within {seconds} s, so output may be lost; "
                "give it a longer `timeout`, or call `close()` to cut it"
            ) from None

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            with as_socket_errors():
                yield
        except ConnectionError:
            self._has_failed = True
            raise


def open_stream(
    host: str,
    port: int,
    policy: Policies,
    *,
    ingress: int | None = None,
    cert: Cert | None = None,
    timeout: float | None = 10.0,
) -> Stream:
    """Connects, and raises `Refusal` unless the connection ends in an enclave that `policy` accepts.

    `timeout` is for connecting and attesting. The other arguments are those of `Transport`.
    """
    backend = Backend(make_client(policy, ingress, cert), is_http=False)
    with as_socket_errors():
        return Stream(backend.connect_tcp(host, port, timeout))


@contextmanager
def as_socket_errors() -> Iterator[None]:
    try:
        yield
    except httpcore.TimeoutException as error:
        raise TimeoutError(str(error)) from error
    except httpcore.NetworkError as error:
        raise ConnectionError(str(error)) from error


@contextmanager
def holding(lock: Lock, timeout: float) -> Iterator[None]:
    if not lock.acquire(timeout=timeout):
        raise TimeoutError
    try:
        yield
    finally:
        lock.release()


def positive(timeout: float | None) -> float | None:
    """At zero a socket stops blocking, and what is only a time-out then looks like a failure."""
    return None if timeout is None else max(timeout, 1e-6)
