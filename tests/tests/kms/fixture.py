"""The mocks, a proxy and a simulated enclave, for one test."""

import json
import os
import socket
import ssl
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING
from unittest import TestCase

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError

import pki
from keystore import REGION
from metadata import Metadata
from model import Json
from server import Reply, Request, Server
from service import Service

if TYPE_CHECKING:
    from mypy_boto3_kms import KMSClient

TEST_BINARY = os.environ["TEST_BINARY"]

# boto3 must find neither the user's account, nor a metadata service, nor an HTTP proxy.
for name in [n for n in os.environ if n.startswith("AWS_") or n.lower().endswith("_proxy")]:
    del os.environ[name]
os.environ.update(
    AWS_ACCESS_KEY_ID="unused",
    AWS_SECRET_ACCESS_KEY="unused",
    AWS_DEFAULT_REGION=REGION,
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
)


class KmsTestCase(TestCase):
    """Its manifests permit no egress but to the machine's loopback."""

    def setUp(self) -> None:
        self.dir = Path(self.enterContext(TemporaryDirectory()))
        self.manifest = self.dir / "enclaver.yaml"
        self.authority = pki.Authority("Mock Root")
        self.faults: list[str] = []
        # The proxy would hand boto3's credentials on.
        self.variables = {n: value for n, value in os.environ.items() if not n.startswith("AWS_")}
        self.addCleanup(lambda: self.assertFalse(self.faults, "\n".join(self.faults)))
        self.metadata = Metadata()
        self.service = Service(self.metadata, self.dir)
        self.store = self.service.store
        self.metadata_port = self.keep(Server(self.metadata.respond, self.faults))
        self.kms_port = self.serve_kms("host")
        # While this is bound the kernel gives its port to nobody else, yet the enclave can listen.
        reserved = self.enterContext(socket.socket())
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        self.port: int = reserved.getsockname()[1]

    def serve_kms(self, name: str) -> int:
        return self.serve_tls(name, self.service.respond)

    def serve_tls(self, name: str, respond: Callable[[Request], Reply]) -> int:
        (self.dir / "kms.pem").write_bytes(self.authority.server(name))
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self.dir / "kms.pem")
        return self.keep(Server(respond, self.faults, tls))

    def keep(self, server: Server) -> int:
        self.addCleanup(server.close)
        return server.port

    def start_parent(self, endpoints: dict[str, str] | None = None, **kms: object) -> None:
        self.write_manifest(endpoints, **kms)
        self.start_proxy()

    def write_manifest(self, endpoints: dict[str, str] | None = None, **kms: object) -> None:
        """`kms` is added to the block of that name."""
        metadata, endpoint = f"host:{self.metadata_port}", f"host:{self.kms_port}"
        manifest = {
            "version": "v1",
            "name": "kms",
            "egress": {"allow": [metadata, endpoint]},
            "kms_proxy": {
                "listen_port": self.port,
                "endpoints": {REGION: endpoint} | (endpoints or {}),
            },
            "kms": {"metadata_endpoint": metadata, "roots": self.authority.pem.decode()} | kms,
            "ingress": [{"listen_port": 8443, "tls": {"self_signed": ["localhost"]}}],
        }
        self.manifest.write_text(json.dumps(manifest))

    def start_proxy(self, *more: str | Path) -> None:
        # An enclave that is short of CPU must not be taken for a frozen one.
        flags = ["--publish=0:8443", "--admin=127.0.0.1:0", "--link-timeout=10m"]
        self.start(*self.command("proxy"), *flags, *more)

    def start_enclave(self, endpoints: dict[str, str] | None = None, **kms: object) -> "KMSClient":
        self.start_parent(endpoints, **kms)
        self.start(*self.command("hello-world"), "--log-level", "trace")
        return self.client(REGION)

    def client(self, region: str) -> "KMSClient":
        """It does not retry, so every retry that a test sees is the enclave's."""
        config = Config(region_name=region, retries={"total_max_attempts": 1})
        client = boto3.client("kms", endpoint_url=f"http://127.0.0.1:{self.port}", config=config)
        self.addCleanup(client.close)
        return client

    def command(self, program: str) -> list[str | Path]:
        flags: list[str | Path] = ["--simulate", self.dir, "--manifest", self.manifest]
        return [TEST_BINARY, program, *flags, "--workers", "2"]

    def start(self, *command: str | Path) -> "subprocess.Popen[str]":
        """Starts a program that lasts until the test ends, and waits until it says `ready`."""
        with (self.dir / "log").open("a") as log:
            pipe = subprocess.PIPE
            process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=log, text=True, env=self.variables
            )
        self.enterContext(process)
        self.addCleanup(process.kill)
        assert process.stdout
        self.assertTrue("ready\n" in process.stdout, self.log())
        return process

    def log(self) -> str:
        return (self.dir / "log").read_text()

    def post(self, action: str, body: str, path: str = "/") -> tuple[int, Json]:
        """Sends what no SDK would, unsigned."""
        connection = HTTPConnection("127.0.0.1", self.port)
        self.addCleanup(connection.close)
        connection.request("POST", path, body, {"X-Amz-Target": f"TrentService.{action}"})
        reply = connection.getresponse()
        return reply.status, json.load(reply)

    @contextmanager
    def fails(self, code: str, message: str = "", *, sent: int = 1) -> Iterator[None]:
        """Expects boto3 to show this error, after `sent` requests have reached KMS."""
        before = len(self.service.calls)
        with self.assertRaises(ClientError) as caught:
            yield
        error = caught.exception.response["Error"]
        self.assertEqual(error["Code"], code, error)
        self.assertRegex(error["Message"], message or ".")
        self.assertEqual(len(self.service.calls) - before, sent)
