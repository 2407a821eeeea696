"""One simulated enclave for all the tests, and what a parent could put in front of it."""

import atexit
import re
import socket
import ssl
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread
from typing import Any

import httpx

import vestibule

CHECKOUT = Path(__file__).resolve().parents[3]


class Enclave:
    def __init__(self) -> None:
        folder = TemporaryDirectory()
        self.dir = Path(folder.name)
        script = CHECKOUT / "clients/testing/enclave.sh"
        process = subprocess.Popen([script, self.dir], stdout=subprocess.PIPE, text=True)
        atexit.register(folder.cleanup)
        atexit.register(process.communicate)
        atexit.register(process.terminate)
        self.ports = {}
        for line in process.stdout or []:
            if found := re.search(r"ingress:(\d+) .*:(\d+)$", line):
                self.ports[int(found[1])] = int(found[2])
            if line == "ready\n":
                break
        self.policy = vestibule.Policy.from_file(self.dir / "policy.yaml", allow_simulated=True)
        self.cert = (self.dir / "billing.pem", self.dir / "billing.key")

    def url(self, ingress: int = 443) -> str:
        return f"https://localhost:{self.ports[ingress]}"

    def client(self, ingress: int = 443, **options: Any) -> httpx.Client:
        transport = vestibule.Transport(self.policy, ingress=ingress, **options)
        return httpx.Client(transport=transport, base_url=self.url(ingress), timeout=60)

    def async_client(self, ingress: int = 443, **options: Any) -> httpx.AsyncClient:
        transport = vestibule.AsyncTransport(self.policy, ingress=ingress, **options)
        return httpx.AsyncClient(transport=transport, base_url=self.url(ingress), timeout=60)

    def other_policy(self) -> vestibule.Policy:
        """It has the same root, and another PCR0."""
        text = re.sub(r"(PCR0\W+)\w+", rf"\g<1>{'ab' * 48}", (self.dir / "policy.yaml").read_text())
        return vestibule.Policy.parse(text, allow_simulated=True)

    def events(self) -> list[str]:
        with self.client() as client:
            return list(client.get("/events").json())

    def wait_for(self, event: str) -> None:
        deadline = time.monotonic() + 60
        while event not in self.events():
            assert time.monotonic() < deadline, f"the service never saw: {event}"
            time.sleep(0.02)

    @contextmanager
    def impostor(self, busy: int = 0) -> Iterator[tuple[int, bytearray]]:
        """Ends TLS with a key of its own, and relays. Gives its port, and all that it hears.

        It tells the first `busy` clients that the enclave is busy, and passes later ones through.
        """
        own = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        own.load_cert_chain(self.dir / "impostor.pem", self.dir / "impostor.key")
        onward = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        onward.check_hostname, onward.verify_mode = False, ssl.CERT_NONE
        for context in (own, onward):
            context.set_alpn_protocols(["vestibule/1"])
        heard = bytearray()

        def relay(client: socket.socket, server: socket.socket) -> None:
            with own.wrap_socket(client, True) as near, onward.wrap_socket(server) as far:
                heard.extend(request := near.recv(65536))
                far.sendall(request)
                near.sendall(bytes([1, 1, 187, 0, 0, 0, 0, 0, 0]) if busy else far.recv(65536))
                heard.extend(near.recv(65536))

        def serve(listener: socket.socket) -> None:
            with suppress(OSError):
                for count, (client, _) in enumerate(iter(listener.accept, None)):
                    server = socket.create_connection(("127.0.0.1", self.ports[443]))
                    with client, server, suppress(OSError):
                        if busy and count >= busy:
                            Thread(target=copy, args=(server, client), daemon=True).start()
                            copy(client, server)
                        else:
                            relay(client, server)

        with socket.create_server(("127.0.0.1", 0)) as listener:
            thread = Thread(target=serve, args=(listener,), daemon=True)
            thread.start()
            yield listener.getsockname()[1], heard
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()

    @contextmanager
    def slow_relay(self, ingress: int) -> Iterator[tuple[int, Event]]:
        """Relays one client. Once the event is set, that gets a byte every 50 ms."""
        is_slow = Event()

        def serve(listener: socket.socket) -> None:
            client, _ = listener.accept()
            server = socket.create_connection(("127.0.0.1", self.ports[ingress]))
            with client, server, suppress(OSError):
                Thread(target=copy, args=(client, server), daemon=True).start()
                while data := server.recv(1):
                    if is_slow.is_set():
                        time.sleep(0.05)
                    client.sendall(data)

        with socket.create_server(("127.0.0.1", 0)) as listener:
            Thread(target=serve, args=(listener,), daemon=True).start()
            yield listener.getsockname()[1], is_slow


def copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)


@cache
def enclave() -> Enclave:
    return Enclave()


def pattern(length: int) -> bytes:
    return (bytes(range(251)) * (length // 251 + 1))[:length]
