"""An HTTP server on loopback, on threads of the test's own process."""

import ssl
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Lock, Thread


@dataclass
class Request:
    method: str
    path: str
    headers: dict[str, str]
    body: bytes


Reply = tuple[int, bytes]
REQUEST_ID = "mock-request-id"


class Server:
    """Answers one request at a time. What `respond` raises is kept in `faults`."""

    def __init__(
        self,
        respond: Callable[[Request], Reply],
        faults: list[str],
        tls: ssl.SSLContext | None = None,
    ) -> None:
        turn = Lock()

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def handle(self) -> None:
                # Some clients are meant to refuse the certificate.
                with suppress(OSError):
                    super().handle()

            def do_GET(self) -> None:
                headers = {name.lower(): value for name, value in self.headers.items()}
                body = self.rfile.read(int(headers.get("content-length", 0)))
                try:
                    with turn:
                        status, body = respond(Request(self.command, self.path, headers, body))
                except Exception:  # noqa: BLE001 - the test fails with it afterwards.
                    faults.append(traceback.format_exc())
                    status, body = 418, b""
                self.send_response_only(status)
                self.send_header("Content-Length", str(len(body)))
                self.send_header("x-amzn-RequestId", REQUEST_ID)
                self.end_headers()
                self.wfile.write(body)

            do_PUT = do_POST = do_GET

        self.http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.port = self.http.server_port
        if tls:
            self.http.socket = tls.wrap_socket(
                self.http.socket, server_side=True, do_handshake_on_connect=False
            )
        Thread(target=self.http.serve_forever, args=[0.02], daemon=True).start()

    def close(self) -> None:
        self.http.shutdown()
        self.http.server_close()
