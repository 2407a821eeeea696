"""Credentials from the proxy's environment, as EKS sets it up."""

import json
import socket
import time
from urllib.parse import parse_qsl

import botocore.session
from botocore.credentials import Credentials
from botocore.serialize import create_serializer

from fixture import KmsTestCase
from keystore import REGION
from server import Reply, Request, Server

FAILED = "KMSInternalException"
ROLE = "arn:aws:iam::111122223333:role/a+b"


class Sources(KmsTestCase):
    def setUp(self) -> None:
        super().setUp()
        self.token = self.dir / "token"
        self.token.write_text("first\n")

    def expect_rotation_to_work(self) -> None:
        kms = self.start_enclave()
        kms.list_keys()
        self.token.write_text("second")
        self.metadata.expire_all()
        kms.list_keys()
        self.assertEqual((len(self.metadata.issued), self.metadata.requests), (2, 0))

    def test_long_term_keys_sign_without_a_token(self) -> None:
        self.variables.update(AWS_ACCESS_KEY_ID="AKIAKEY", AWS_SECRET_ACCESS_KEY="the-secret")
        self.metadata.issued["AKIAKEY"] = Credentials("AKIAKEY", "the-secret")
        self.metadata.expiry["AKIAKEY"] = 2**40
        self.start_enclave().list_keys()
        self.assertEqual(self.metadata.requests, 0)
        self.assertNotIn("the-secret", self.log())

    def test_an_enclave_that_the_proxy_keeps_from_the_metadata_service_gets_none(self) -> None:
        self.variables.update(AWS_ACCESS_KEY_ID="AKIAKEY", AWS_SECRET_ACCESS_KEY="the-secret")
        self.write_manifest()
        enclaves = self.manifest.read_text()
        proxys = json.loads(enclaves)
        del proxys["kms"], proxys["kms_proxy"]
        proxys["egress"]["allow"].remove(f"host:{self.metadata_port}")
        self.manifest.write_text(json.dumps(proxys))
        self.start_proxy()
        self.manifest.write_text(enclaves)
        self.start(*self.command("hello-world"))
        with self.fails(FAILED, "credentials.*denied", sent=0):
            self.client(REGION).list_keys()

    def test_pod_identity(self) -> None:
        def agent(request: Request) -> Reply:
            assert (request.method, request.path) == ("GET", "/v1/credentials")
            assert request.headers["authorization"] == self.token.read_text().strip()
            return 200, json.dumps(self.metadata.issue()).encode()

        self.use_agent(self.keep(Server(agent, self.faults)))
        self.expect_rotation_to_work()

    def test_a_refusal_is_passed_on_and_the_nodes_role_is_not_used(self) -> None:
        self.use_agent(self.keep(Server(lambda _: (400, b"no association"), self.faults)))
        kms = self.start_enclave()
        with self.fails(FAILED, "container agent.*400.*no association", sent=0):
            kms.list_keys()

    def use_agent(self, port: int) -> None:
        self.variables.update(
            AWS_CONTAINER_CREDENTIALS_FULL_URI=f"http://127.0.0.1:{port}/v1/credentials",
            AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE=str(self.token),
        )

    def test_irsa_asks_sts_as_botocore_would(self) -> None:
        model = botocore.session.get_session().get_service_model("sts")
        operation = model.operation_model("AssumeRoleWithWebIdentity")

        def sts(request: Request) -> Reply:
            token = self.token.read_text().strip()
            fields = {"RoleArn": ROLE, "RoleSessionName": "vestibule", "WebIdentityToken": token}
            expected = create_serializer("query").serialize_to_request(fields, operation)
            assert (request.method, request.path) == ("POST", "/")
            assert dict(parse_qsl(request.body.decode())) == expected["body"]
            issued = self.metadata.issue()
            issued["SessionToken"] = issued.pop("Token")
            elements = "".join(f"<{name}>{text}</{name}>" for name, text in issued.items())
            return 200, f"<Credentials>{elements}</Credentials>".encode()

        (self.dir / "roots.pem").write_bytes(self.authority.pem)
        self.variables.update(
            AWS_ROLE_ARN=ROLE,
            AWS_WEB_IDENTITY_TOKEN_FILE=str(self.token),
            AWS_ENDPOINT_URL_STS=f"https://localhost:{self.serve_tls('localhost', sts)}",
            SSL_CERT_FILE=str(self.dir / "roots.pem"),
        )
        self.expect_rotation_to_work()

    def test_a_token_that_never_comes_is_blamed_on_the_hop_limit(self) -> None:
        silent = self.enterContext(socket.create_server(("127.0.0.1", 0)))
        self.metadata_port = silent.getsockname()[1]
        kms = self.start_enclave()
        start = time.monotonic()
        with self.fails(FAILED, "hop limit.*Pod Identity", sent=0):
            kms.list_keys()
        self.assertLess(time.monotonic() - start, 30, "it waited for a request's own time limit")
