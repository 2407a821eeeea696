from os import PathLike
from typing import final

__all__ = ["Client", "Opening", "Policy", "Session", "verify"]

@final
class Policy:
    """Which enclaves to accept."""

    @staticmethod
    def from_file(
        path: str | PathLike[str],
        *,
        allow_simulated: bool = False,
        allow_debug: bool = False,
        max_age: float | None = None,
    ) -> Policy:
        """Reads a policy in YAML, or a build's measurements as nitro-cli prints them.

        `allow_simulated` accepts a root of the policy's own, and `allow_debug` an enclave in debug
        mode. With either, a document proves nothing. `max_age` is in seconds.
        """

    @staticmethod
    def parse(
        text: str,
        *,
        allow_simulated: bool = False,
        allow_debug: bool = False,
        max_age: float | None = None,
    ) -> Policy:
        """As `from_file`, for the file's text."""

@final
class Client:
    def __new__(
        cls, policies: list[Policy], ingress: int | None, identity: tuple[bytes, bytes] | None
    ) -> Client: ...
    def open(self, host: str, port: int, is_http: bool) -> Opening: ...

@final
class Opening:
    def output(self) -> bytes:
        """Takes the bytes that the socket must send."""

    def receive(self, input: bytes) -> Session | float | None:
        """Takes input, which is empty at the socket's end. `None` asks for more, and a number for a
        new socket after that many seconds."""

@final
class Session:
    def report(self) -> str:
        """What was verified, in JSON."""

    def receive(self, input: bytes) -> None:
        """Takes input, which is empty at the socket's end."""

    def read(self, limit: int) -> bytes | None:
        """`None` asks for more input, and no bytes are a clean end."""

    def is_readable(self) -> bool: ...
    def write(self, plaintext: bytes) -> bytes:
        """Returns the bytes that the socket must send."""

    def shut_down(self) -> bytes:
        """Returns the bytes that end this side's half."""

def verify(document: bytes, policies: list[Policy], nonce: bytes | None, archived: bool) -> str: ...
