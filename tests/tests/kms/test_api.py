"""The Rust API, by way of the test binary's `kms`, and the key policy that goes with it."""

import json
from fnmatch import fnmatch
from pathlib import Path
from unittest import TestCase

from botocore.model import StructureShape
from cryptography.hazmat.primitives.asymmetric import ec

import pki
from fixture import TEST_BINARY, KmsTestCase
from keystore import OURS, PARENTS, SECOND
from model import MODEL

# Hides the machine's certificates and settings, as an enclave's image has none.
BARE = 'mount -t tmpfs none /etc && mount -t tmpfs none /usr/share && exec "$@"'


class RustApi(KmsTestCase):
    def setUp(self) -> None:
        super().setUp()
        self.start_parent(keys=[OURS, SECOND])
        bare = ["unshare", "--map-root-user", "--mount", "sh", "-c", BARE, "sh"]
        self.program = self.start(*bare, TEST_BINARY, "kms", self.dir, self.manifest)

    def ask(self, line: str) -> str:
        assert self.program.stdout
        print(line, file=self.program.stdin, flush=True)
        return self.program.stdout.readline()

    def call(self, line: str) -> list[bytes]:
        answer = self.ask(line)
        self.assertRegex(answer, "^ok ")
        return [bytes.fromhex(word) for word in answer.split()[1:]]

    def test_the_five_actions(self) -> None:
        key, blob = self.call(f"data-key 24 {SECOND} a=b")
        self.assertEqual((len(key), self.store.blobs[blob]), (24, (SECOND, {"a": "b"}, key)))
        options = "a=b grant=token algorithm=SYMMETRIC_DEFAULT"
        self.assertEqual(self.call(f"decrypt {blob.hex()} {SECOND} {options}"), [key])
        sent = self.service.calls[-1].request
        self.assertEqual(sent["GrantTokens"], ["token"])
        self.assertEqual(sent["EncryptionAlgorithm"], "SYMMETRIC_DEFAULT")

        private, blob, public = self.call("key-pair ECC_NIST_P256")
        self.assertEqual(self.store.blobs[blob], (OURS, {}, private))
        self.assertIn(public[-65:], private)

        peer = pki.new_key()
        shared = peer.exchange(ec.ECDH(), self.store.keys[OURS].public_key())
        self.assertEqual(self.call(f"derive {pki.spki(peer.public_key()).hex()}"), [shared])
        self.assertEqual([len(secret) for secret in self.call("random 1024")], [1024])
        self.assertIn(b"plaintext: Secret(32 bytes),", self.call("debug 32")[0])

    def test_errors_say_what_went_wrong(self) -> None:
        planted = self.store.wrap(PARENTS, b"planted").hex()
        for line, message in [
            (f"decrypt {planted}", 'KMS answered 400 "IncorrectKeyException": "the mock says'),
            (f"decrypt {planted} {PARENTS}", "is not in the manifest's kms.keys"),
            (f"decrypt {planted} alias/ours", "expected a key's full ARN"),
            ("random 0", "ValidationException"),
            ("data-key 1025", "ValidationException"),
        ]:
            self.assertIn(message, self.ask(line))


class KeyPolicy(TestCase):
    def test_it_denies_every_use_that_is_not_attested(self) -> None:
        file = Path(__file__).parents[3] / "deploy/kms-key-policy.json"
        statements = {it["Sid"]: it for it in json.loads(file.read_text())["Statement"]}

        def actions(sid: str) -> set[str]:
            found = [
                {name for name in MODEL.operation_names if fnmatch(f"kms:{name}", pattern)}
                for pattern in statements[sid]["Action"]
            ]
            self.assertTrue(all(found), f"{sid} names an action that KMS does not have")
            return set().union(*found)

        def taking(*fields: str) -> set[str]:
            inputs = {it: MODEL.operation_model(it).input_shape for it in MODEL.operation_names}
            return {
                name
                for name, shape in inputs.items()
                if isinstance(shape, StructureShape) and {*fields} <= shape.members.keys()
            }

        attested = taking("Recipient", "KeyId")
        self.assertEqual(actions("AllowTheEnclave"), attested)
        self.assertEqual(actions("DenyOtherRecipients"), attested)
        # The actions that take grant tokens are those that use the key, and two that read it.
        others = taking("GrantTokens") - attested - {"DescribeKey", "GetPublicKey"}
        denied = actions("DenyWhatCannotBeAttested")
        self.assertLessEqual(others - {"Encrypt"} | {"ReEncrypt"}, denied)
        self.assertEqual(actions("DenyOtherSettings"), attested)
        self.assertEqual(actions("DenyEncryptToOthers"), {"Encrypt"})
        self.assertEqual(actions("AllowMakingSecrets") - denied, {"Encrypt"})
        # Whatever else can make a ciphertext under a context must not use that of the secrets.
        makers = taking("EncryptionContext") - denied - {"Decrypt", "Encrypt"}
        self.assertEqual(actions("DenyGeneratedSecrets"), makers)
        administrator = statements["AllowMakingSecrets"]["Principal"]["AWS"]
        pcr16 = {"kms:RecipientAttestation:PCR16": "PCR16_OF_THE_SETTINGS"}
        self.assertFalse(actions("AllowAdministration") & (attested | others))

        allowed = statements["AllowTheEnclave"]["Condition"]["StringEqualsIgnoreCase"]
        self.assertEqual([*allowed], ["kms:RecipientAttestation:ImageSha384"])
        for sid, condition in [
            ("DenyOtherRecipients", {"StringNotEqualsIgnoreCase": allowed}),
            ("DenyOtherSettings", {"StringNotEqualsIgnoreCase": pcr16}),
            ("DenyEncryptToOthers", {"ArnNotEquals": {"aws:PrincipalArn": administrator}}),
            ("DenyGeneratedSecrets", {"Null": {"kms:EncryptionContext:secret": "false"}}),
            ("DenyWhatCannotBeAttested", None),
        ]:
            rule = [statements[sid].get(part) for part in ["Effect", "Principal", "Condition"]]
            self.assertEqual(rule, ["Deny", "*", condition])
