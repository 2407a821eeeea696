"""An unmodified boto3, through `kms_proxy`."""

import os
import subprocess
import sys
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

from botocore.exceptions import ClientError
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import load_der_private_key

import pki
from fixture import KmsTestCase
from keystore import OURS, REGION
from model import MODEL, Json
from server import REQUEST_ID


class Proxy(KmsTestCase):
    def test_the_five_actions(self) -> None:
        kms = self.start_enclave()
        self.assertEqual(self.metadata.requests, 0)

        key = kms.generate_data_key(KeyId=OURS, KeySpec="AES_256", EncryptionContext={"a": "é"})
        blob = key["CiphertextBlob"]
        self.assertEqual(self.store.blobs[blob], (OURS, {"a": "é"}, key["Plaintext"]))
        self.assertNotIn("CiphertextForRecipient", key)
        self.assertEqual(key["ResponseMetadata"]["RequestId"], REQUEST_ID)
        opened = kms.decrypt(KeyId=OURS, CiphertextBlob=blob, EncryptionContext={"a": "é"})
        self.assertEqual(opened["Plaintext"], key["Plaintext"])

        pair = kms.generate_data_key_pair(KeyId=OURS, KeyPairSpec="ECC_NIST_P256")
        private = load_der_private_key(pair["PrivateKeyPlaintext"], None)
        assert isinstance(private, ec.EllipticCurvePrivateKey)
        self.assertEqual(pki.spki(private.public_key()), pair["PublicKey"])

        derived = kms.derive_shared_secret(
            KeyId=OURS, KeyAgreementAlgorithm="ECDH", PublicKey=pair["PublicKey"]
        )
        shared = private.exchange(ec.ECDH(), self.store.keys[OURS].public_key())
        self.assertEqual(derived["SharedSecret"], shared)
        self.assertEqual(len(kms.generate_random(NumberOfBytes=1024)["Plaintext"]), 1024)

        # Five documents, one RSA key, one set of credentials, and a log without secrets.
        documents = {
            call.request["Recipient"]["AttestationDocument"] for call in self.service.calls
        }
        self.assertEqual((len(documents), len(self.service.recipients)), (5, 1))
        [credentials] = self.metadata.issued.values()
        for secret in [b64encode(key["Plaintext"]).decode(), shared.hex(), credentials.secret_key]:
            self.assertNotIn(secret, self.log())

    def test_every_size_in_both_encodings_and_in_a_burst(self) -> None:
        kms = self.start_enclave()
        most = MODEL.shape_for("PlaintextType").metadata["max"]
        secrets = [os.urandom(size) for size in [1, 15, 16, 17, 1024, most - 1, most]]

        def round_trip(secret: bytes) -> bytes:
            blob = self.store.wrap(OURS, secret)
            return kms.decrypt(KeyId=OURS, CiphertextBlob=blob)["Plaintext"]

        for self.service.stream in [True, False]:
            with ThreadPoolExecutor(len(secrets)) as pool:
                self.assertEqual(list(pool.map(round_trip, secrets)), secrets)
        self.assertEqual((len(self.metadata.issued), len(self.service.recipients)), (1, 1))

    def test_errors_of_kms_arrive_as_they_are(self) -> None:
        kms = self.start_enclave()
        for shape in MODEL.operation_model("Decrypt").error_shapes:
            self.service.next_errors = [shape.name]
            with self.assertRaises(getattr(kms.exceptions, shape.name)) as caught:
                kms.decrypt(KeyId=OURS, CiphertextBlob=b"x")
            assert isinstance(caught.exception, ClientError)
            reply = caught.exception.response
            self.assertEqual(reply["Error"]["Message"], "the mock says no")
            self.assertEqual(reply["ResponseMetadata"]["RequestId"], REQUEST_ID)
            status = 500 if shape.name == "KMSInternalException" else 400
            self.assertEqual(reply["ResponseMetadata"]["HTTPStatusCode"], status)
        with self.fails("ValidationException", "NumberOfBytesType is out of range"):
            kms.generate_random(NumberOfBytes=1025)
        with self.fails("DryRunOperationException"):
            kms.generate_data_key(KeyId=OURS, NumberOfBytes=1, DryRun=True)

    def test_throttling_is_retried_with_growing_pauses_but_not_for_ever(self) -> None:
        kms = self.start_enclave()
        self.service.next_errors = ["ThrottlingException"] * 8
        with self.fails("ThrottlingException", sent=6):
            kms.generate_random(NumberOfBytes=1)
        for retry, (first, second) in enumerate(pairwise(self.service.calls)):
            self.assertGreaterEqual(second.time - first.time, 0.05 * 2**retry)
        self.assertEqual(len(kms.generate_random(NumberOfBytes=1)["Plaintext"]), 1)

    def test_only_an_envelope_for_this_enclave_is_accepted(self) -> None:
        kms = self.start_enclave()
        blob, sealed = self.store.wrap(OURS, b"secret"), "CiphertextForRecipient"
        stranger = rsa.generate_private_key(65537, 2048).public_key()

        def decrypt(change: Json) -> bytes:
            self.service.change_reply = lambda reply: reply | change
            return kms.decrypt(KeyId=OURS, CiphertextBlob=blob)["Plaintext"]

        self.assertEqual([decrypt({"Plaintext": it}) for it in ["", None]], [b"secret"] * 2)
        changes: list[tuple[Json, str]] = [
            ({"Plaintext": b"chosen"}, "Plaintext in the clear"),
            ({"Plaintext": b"chosen", sealed: None}, "Plaintext in the clear"),
            ({sealed: None}, f"has no {sealed}"),
            ({sealed: "?"}, "not base64"),
            ({sealed: b"\x30\x80\x06"}, "malformed"),
            ({sealed: pki.seal(b"chosen", stranger)}, "does not open"),
            ({"KeyId": None}, "does not name the key"),
        ]
        for change, message in changes:
            with self.fails("KMSInternalException", message):
                decrypt(change)
        self.service.status = 201
        with self.fails("KMSInternalException", "status is 201"):
            decrypt({})

    def test_requests_that_no_sdk_would_make(self) -> None:
        self.start_enclave()
        signed = f"/?X-Amz-Credential=id%2F20300101%2F{REGION}%2Fkms%2Faws4_request&a=b"
        self.assertEqual(self.post("GenerateRandom", '{"NumberOfBytes": 1}', signed)[0], 200)
        for action, body, path, message in [
            ("GenerateRandom", "{}", "/", "set kms.region"),
            ("GenerateRandom", "{}", signed.replace("kms", "s3"), "scope must end"),
            ("GenerateRandom", "{}", "/other", "only route"),
            ("GenerateRandom", "[]", signed, "not a JSON object"),
            ("GenerateRandom", "[" * 10_000, signed, "not a JSON object"),
            ("GenerateRandom", " " * (256 * 1024 + 1), signed, "over 262144 bytes"),
            ("Generate Random", "{}", signed, "not the name of an action"),
            ("GenerateRandom", '{"Recipient": {}}', signed, "leave out Recipient"),
            ("GenerateRandom", '{"CustomKeyStoreId": "c"}', signed, "leave out CustomKeyStoreId"),
            ("Decrypt", '{"keyid": "ours"}', signed, "must be written KeyId"),
            ("Decrypt", '{"KeyId": ["ours"]}', signed, "KeyId is not a string"),
        ]:
            status, error = self.post(action, body, path)
            self.assertEqual((status, error["__type"]), (400, "ValidationException"))
            self.assertIn(message, error["message"])
        self.assertEqual(len(self.service.calls), 1)

    def test_a_supervised_program_needs_no_setting(self) -> None:
        self.start_parent()
        blob = self.store.wrap(OURS, b"for the program")
        program = f"""
import boto3, os
assert os.environ["AWS_ENDPOINT_URL_KMS"] == "http://127.0.0.1:{self.port}"
print(boto3.client("kms").decrypt(KeyId={OURS!r}, CiphertextBlob={blob!r})["Plaintext"].decode())
"""
        command = [*self.command("init"), "--", sys.executable, "-c", program]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
        self.assertEqual(
            (result.returncode, result.stdout), (0, "for the program\n"), result.stderr
        )
