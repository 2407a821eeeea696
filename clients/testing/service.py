"""What the clients' tests talk to: HTTP on ports 8080 and 8081, and bytes on 8082."""

import gzip
import hashlib
import json
import socket
import struct
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import StreamRequestHandler
from threading import Semaphore, Thread
from urllib.parse import parse_qsl, urlsplit

released = Semaphore(0)
events: list[str] = []


def reset(connection: socket.socket) -> None:
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    socket.close(connection.detach())


class Http(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self) -> None:
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        if url.path == "/events":
            return self.reply(json.dumps(events).encode())
        events.append(self.path)
        if url.path == "/early":
            return self.reply(b"too large", 413, Connection="close")
        body = self.read_body()
        match url.path:
            case "/bytes":
                length = int(query["n"])
                self.reply((bytes(range(251)) * (length // 251 + 1))[:length])
            case "/drip":
                self.begin_chunks(b"first\n")
                released.acquire()
                self.wfile.write(b"7\r\nsecond\n\r\n0\r\n\r\n")
            case "/release":
                released.release()
                self.reply(b"")
            case "/cut":
                self.begin_chunks(b"first\n")
                released.acquire()
                self.close_connection = True
            case "/hang":
                self.close_connection = True
                try:
                    self.connection.recv(1)
                finally:
                    events.append(f"left {self.path}")
            case "/redirect":
                self.reply(b"moved", int(query["status"]), Location=query.get("to", self.path))
            case "/status":
                self.reply(b"", int(query["n"]))
            case "/gzip":
                self.reply(gzip.compress(b"packed"), **{"Content-Encoding": "gzip"})
            case _:
                headers = {name.lower(): value for name, value in self.headers.items()}
                digest = hashlib.sha256(body).hexdigest()
                echo = {"method": self.command, "headers": headers, "sha256": digest}
                self.reply(json.dumps(echo).encode())

    do_GET = do_HEAD = do_POST = do_PUT = answer

    def read_body(self) -> bytes:
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        pieces = []
        while size := int(self.rfile.readline(), 16):
            pieces.append(self.rfile.read(size + 2)[:-2])
            events.append(f"piece of {self.path}")
        self.rfile.readline()
        events.append(f"all of {self.path}")
        return b"".join(pieces)

    def reply(self, body: bytes, status: int = 200, /, **headers: str) -> None:
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def begin_chunks(self, first: bytes) -> None:
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(first), first))

    def log_message(self, format: str, *args: object) -> None:
        pass


class Bytes(StreamRequestHandler):
    """Greets, and takes a line: `reset`, `sink`, `deaf`, or a name under which it echoes."""

    def handle(self) -> None:
        self.wfile.write(b"hello\n")
        name = self.rfile.readline().decode().strip()
        if name == "reset":
            return reset(self.connection)
        if name == "deaf":
            released.acquire()
            return
        if name == "sink":
            time.sleep(0.3)
            return events.append(f"sink took {len(self.rfile.read())}")
        try:
            while data := self.rfile.read1(65536):
                self.wfile.write(data)
            events.append(f"{name} ended")
        except ConnectionError:
            events.append(f"{name} was cut")


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request: object, client_address: object) -> None:
        """The tests cut many connections."""


Thread(target=Server(("127.0.0.1", 8082), Bytes).serve_forever, daemon=True).start()
Thread(target=Server(("127.0.0.1", 8081), Http).serve_forever, daemon=True).start()
Server(("127.0.0.1", 8080), Http).serve_forever()
