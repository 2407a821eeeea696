"""A mock of KMS. It checks each request's signature, fields and attestation document."""

import json
import re
import time
from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest

import model
import pki
from keystore import REGION, Keystore
from metadata import Metadata
from model import Json, KmsError
from server import Reply, Request

SECRET_FIELDS = {"Plaintext", "PrivateKeyPlaintext", "SharedSecret"}
AUTHORIZATION = re.compile(
    rf"AWS4-HMAC-SHA256 Credential=(\w+)/\d{{8}}/{REGION}/kms/aws4_request, "
    r"SignedHeaders=(\S+), Signature=(\w+)"
)


@dataclass
class Call:
    time: float
    request: Json
    error: str | None = None


class Service:
    def __init__(self, metadata: Metadata, simulation: Path) -> None:
        self.metadata, self.simulation, self.store = metadata, simulation, Keystore()
        self.calls: list[Call] = []
        self.recipients: set[bytes] = set()
        # The time by which credentials expire. It stands still unless a test sets it.
        self.now = time.time()
        # What a test can make go wrong.
        self.next_errors: list[str] = []
        self.change_reply: Callable[[Json], Json] = lambda reply: reply
        self.status = 200
        self.stream = True

    def respond(self, request: Request) -> Reply:
        key_id = self.check_signature(request)
        assert request.headers["content-type"] == "application/x-amz-json-1.1"
        service, action = request.headers["x-amz-target"].split(".")
        assert service == "TrentService"
        call = Call(time.monotonic(), json.loads(request.body, object_pairs_hook=no_duplicates))
        self.calls.append(call)
        try:
            if self.now > self.metadata.expiry[key_id]:
                raise KmsError("ExpiredTokenException")
            if self.next_errors:
                raise KmsError(self.next_errors.pop(0))
            return self.status, encode(self.change_reply(self.act(action, call.request)))
        except KmsError as error:
            model.check_error(action, error.code)
            call.error = error.code
            status = 500 if error.code == "KMSInternalException" else 400
            return status, encode({"__type": error.code, "message": error.message})

    def check_signature(self, request: Request) -> str:
        """Signs the request again with botocore, and returns the access key's id."""
        assert (request.method, request.path) == ("POST", "/")
        authorization = AUTHORIZATION.fullmatch(request.headers["authorization"])
        assert authorization
        key_id, names, signature = authorization.groups()
        assert {"host", *(n for n in request.headers if n.startswith("x-amz-"))} <= {
            *names.split(";")
        }
        credentials = self.metadata.issued[key_id]
        assert request.headers.get("x-amz-security-token") == credentials.token

        signed = {name: request.headers[name] for name in names.split(";")}
        again = AWSRequest("POST", f"https://{signed['host']}/", signed, request.body)
        again.context["timestamp"] = signed["x-amz-date"]
        assert abs(datetime.fromisoformat(signed["x-amz-date"]).timestamp() - time.time()) < 300
        signer = SigV4Auth(credentials, "kms", REGION)
        statement = signer.string_to_sign(again, signer.canonical_request(again))
        assert signature == signer.signature(statement, again)
        return key_id

    def act(self, action: str, message: Json) -> Json:
        operation = model.MODEL.operation_model(action)
        request = model.read(message, operation.input_shape)
        reply = self.store.act(action, request)
        for field in SECRET_FIELDS & reply.keys():
            # As under the key policy, no secret leaves without a document.
            key = pki.attested_key(request["Recipient"]["AttestationDocument"], self.simulation)
            assert request["Recipient"]["KeyEncryptionAlgorithm"] == "RSAES_OAEP_SHA_256"
            self.recipients.add(pki.spki(key))
            reply["CiphertextForRecipient"] = pki.seal(reply.pop(field), key, stream=self.stream)
        if reply:
            model.read(json.loads(encode(reply)), operation.output_shape)
        return reply


def encode(message: Json) -> bytes:
    text = json.dumps(message, default=lambda blob: b64encode(blob).decode())
    return text.encode() if message else b""


def no_duplicates(pairs: list[tuple[str, object]]) -> Json:
    assert len(dict(pairs)) == len(pairs)
    return dict(pairs)
