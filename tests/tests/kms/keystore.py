"""What the mock of KMS does, once a request has passed its checks."""

import os

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import load_der_public_key

import pki
from model import Json, KmsError

REGION = "test-region-1"
OURS = f"arn:aws:kms:{REGION}:111122223333:key/ours"
SECOND = f"arn:aws:kms:{REGION}:111122223333:key/second"
PARENTS = f"arn:aws:kms:{REGION}:999999999999:key/parents"


class Keystore:
    def __init__(self) -> None:
        self.keys = {arn: pki.new_key() for arn in [OURS, SECOND, PARENTS]}
        # The credentials are of the parent's account, in which these names are looked up.
        self.names = {"alias/ours": OURS, "alias/redirected": PARENTS, "ours": PARENTS}
        self.blobs: dict[bytes, tuple[str, Json, bytes]] = {}

    def wrap(self, arn: str, secret: bytes, context: Json | None = None) -> bytes:
        self.blobs[blob := os.urandom(150)] = (arn, context or {}, secret)
        return blob

    def unwrap(self, blob: bytes, name: str | None, context: Json | None) -> tuple[str, bytes]:
        if blob not in self.blobs or self.blobs[blob][1] != (context or {}):
            raise KmsError("InvalidCiphertextException")
        arn, _, secret = self.blobs[blob]
        if name and self.find(name) != arn:
            raise KmsError("IncorrectKeyException")
        return arn, secret

    def find(self, name: str) -> str:
        arn = self.names.get(name, name)
        if arn not in self.keys:
            raise KmsError("NotFoundException", f"Key '{name}' does not exist")
        return arn

    def act(self, action: str, request: Json) -> Json:
        context = request.get("EncryptionContext")
        if request.get("DryRun"):
            raise KmsError("DryRunOperationException")
        match action:
            case "GenerateRandom":
                return {"Plaintext": os.urandom(request["NumberOfBytes"])}
            case "ListKeys":
                return {"Keys": [{"KeyArn": PARENTS}]}
            case "Decrypt":
                arn, secret = self.unwrap(request["CiphertextBlob"], request.get("KeyId"), context)
                return {"KeyId": arn, "Plaintext": secret}
            case "ReEncrypt":
                old, secret = self.unwrap(request["CiphertextBlob"], request.get("SourceKeyId"), {})
                new = self.find(request["DestinationKeyId"])
                return {"SourceKeyId": old, "KeyId": new, "CiphertextBlob": self.wrap(new, secret)}
            case "DescribeKey":
                return {"KeyMetadata": {"KeyId": "id", "Arn": self.find(request["KeyId"])}}
            case "EnableKey":
                return {}
        arn = self.find(request["KeyId"])
        return {"KeyId": arn} | self.use(arn, action, request)

    def use(self, arn: str, action: str, request: Json) -> Json:
        context = request.get("EncryptionContext")
        match action:
            case "Encrypt":
                return {"CiphertextBlob": self.wrap(arn, request["Plaintext"], context)}
            case "Sign":
                return {"Signature": self.keys[arn].sign(request["Message"], ec.ECDSA(SHA256()))}
            case "GenerateDataKey":
                secret = os.urandom(
                    request.get("NumberOfBytes") or int(request["KeySpec"][4:]) // 8
                )
                return {"Plaintext": secret, "CiphertextBlob": self.wrap(arn, secret, context)}
            case "GenerateDataKeyPair":
                assert request["KeyPairSpec"] == "ECC_NIST_P256"
                pair = pki.new_key()
                return {
                    "PrivateKeyPlaintext": pki.pkcs8(pair),
                    "PrivateKeyCiphertextBlob": self.wrap(arn, pki.pkcs8(pair), context),
                    "PublicKey": pki.spki(pair.public_key()),
                }
            case "DeriveSharedSecret":
                peer = load_der_public_key(request["PublicKey"])
                assert isinstance(peer, ec.EllipticCurvePublicKey)
                return {"SharedSecret": self.keys[arn].exchange(ec.ECDH(), peer)}
        raise NotImplementedError(action)
