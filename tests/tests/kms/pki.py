"""Certificates, attestation documents and envelopes, all by libraries that are not ours."""

import re
import subprocess
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from itertools import pairwise
from pathlib import Path
from tempfile import NamedTemporaryFile

import cbor2
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.asymmetric.utils import encode_dss_signature
from cryptography.hazmat.primitives.hashes import SHA256, SHA384
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
    load_der_public_key,
)

PublicKey = ec.EllipticCurvePublicKey | rsa.RSAPublicKey


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def spki(key: PublicKey) -> bytes:
    return key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)


def pkcs8(key: ec.EllipticCurvePrivateKey, encoding: Encoding = Encoding.DER) -> bytes:
    return key.private_bytes(encoding, PrivateFormat.PKCS8, NoEncryption())


class Authority:
    def __init__(self, name: str) -> None:
        self.name, self.key = name, new_key()
        self.pem = self.issue(name, self.key.public_key(), x509.BasicConstraints(True, None))

    def issue(self, name: str, key: PublicKey, extension: x509.ExtensionType) -> bytes:
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            issuer_name=x509.Name.from_rfc4514_string(f"CN={self.name}"),
            subject_name=x509.Name.from_rfc4514_string(f"CN={name}"),
            public_key=key,
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(hours=1),
            not_valid_after=now + timedelta(hours=1),
        )
        certificate = builder.add_extension(extension, critical=False).sign(self.key, SHA256())
        return certificate.public_bytes(Encoding.PEM)

    def server(self, name: str) -> bytes:
        """A server's certificate and its key."""
        key = new_key()
        names = x509.SubjectAlternativeName([x509.DNSName(name)])
        return self.issue(name, key.public_key(), names) + pkcs8(key, Encoding.PEM)


def attested_key(document: bytes, simulation: Path) -> rsa.RSAPublicKey:
    """The key in a fresh document of the simulation's enclave. Anything else raises."""
    protected, _, payload, signature = cbor2.loads(document)
    fields = cbor2.loads(payload)
    ders = [*fields["cabundle"], fields["certificate"]]
    chain = [x509.load_der_x509_certificate(der) for der in ders]
    assert chain[0] == x509.load_pem_x509_certificate((simulation / "root.pem").read_bytes())
    for issuer, subject in pairwise(chain):
        subject.verify_directly_issued_by(issuer)
    signer = chain[-1].public_key()
    assert isinstance(signer, ec.EllipticCurvePublicKey)
    signer.verify(
        encode_dss_signature(int.from_bytes(signature[:48]), int.from_bytes(signature[48:])),
        cbor2.dumps(["Signature1", protected, b"", payload]),
        ec.ECDSA(SHA384()),
    )
    pcr0 = re.findall(r"PCR0: \W?(\w+)", (simulation / "policy.yaml").read_text())
    assert pcr0 == [fields["pcrs"][0].hex()]
    assert abs(datetime.now(UTC).timestamp() - fields["timestamp"] / 1000) < 300
    key = load_der_public_key(fields["public_key"])
    assert isinstance(key, rsa.RSAPublicKey)
    assert key.key_size == 2048
    return key


def seal(secret: bytes, key: rsa.RSAPublicKey, *, stream: bool = True) -> bytes:
    """A CMS envelope. Streaming gives it the indefinite lengths that KMS's have."""
    key_id = x509.SubjectKeyIdentifier(sha256(spki(key)).digest())
    with NamedTemporaryFile() as certificate:
        certificate.write(Authority("any").issue("recipient", key, key_id))
        certificate.flush()
        command = ["openssl", "cms", "-encrypt", "-binary", "-aes256", "-outform", "DER"]
        command += ["-stream"] if stream else []
        command += ["-keyid", "-recip", certificate.name]
        for option in ["rsa_padding_mode:oaep", "rsa_oaep_md:sha256", "rsa_mgf1_md:sha256"]:
            command += ["-keyopt", option]
        envelope = subprocess.run(command, input=secret, capture_output=True, check=True).stdout
    assert envelope.startswith(b"\x30\x80") == stream
    return envelope
