"""The parent chooses the account and the ciphertext, and must not get to choose the key."""

import json

from botocore.model import StructureShape

from fixture import KmsTestCase
from keystore import OURS, PARENTS, REGION, SECOND
from model import MODEL

DENIED = "AccessDeniedException"


class Keys(KmsTestCase):
    def test_without_a_list_each_request_must_give_an_arn(self) -> None:
        kms = self.start_enclave()
        ours, planted = self.store.wrap(OURS, b"ours"), self.store.wrap(PARENTS, b"planted")
        with self.fails(DENIED, "no KeyId.*full ARN.*kms.keys", sent=0):
            kms.decrypt(CiphertextBlob=planted)
        for name in ["alias/ours", OURS.replace("key/", "alias/"), "ours"]:
            with self.fails(DENIED, "set KeyId to the key's full ARN", sent=0):
                kms.generate_data_key(KeyId=name, NumberOfBytes=32)
        with self.fails(DENIED, "no SourceKeyId", sent=0):
            kms.re_encrypt(CiphertextBlob=planted, DestinationKeyId=OURS)
        self.assertEqual(self.metadata.requests, 0)
        with self.fails("IncorrectKeyException"):
            kms.decrypt(CiphertextBlob=planted, KeyId=OURS)

        # Other actions are only signed again.
        blob = kms.encrypt(KeyId=OURS, Plaintext=b"a")["CiphertextBlob"]
        self.assertEqual(self.store.blobs[blob], (OURS, {}, b"a"))
        moved = kms.re_encrypt(CiphertextBlob=ours, SourceKeyId=OURS, DestinationKeyId=SECOND)
        self.assertEqual(self.store.blobs[moved["CiphertextBlob"]], (SECOND, {}, b"ours"))
        self.assertEqual(kms.enable_key(KeyId=OURS)["ResponseMetadata"]["HTTPStatusCode"], 200)
        self.assertEqual(kms.list_keys()["Keys"], [{"KeyArn": PARENTS}])

    def test_no_field_of_the_model_that_names_a_key_takes_an_alias(self) -> None:
        self.start_enclave(region=REGION)
        tried = 0
        for action in MODEL.operation_names:
            shape = MODEL.operation_model(action).input_shape
            assert isinstance(shape, StructureShape)
            fields = [field for field, kind in shape.members.items() if kind.name == "KeyIdType"]
            for field in fields:
                request = dict.fromkeys(fields, OURS) | {field: "alias/redirected"}
                _, error = self.post(action, json.dumps(request))
                self.assertIn(f"set {field} to the key's full ARN", error["message"], action)
                tried += 1
        self.assertGreater(tried, 40)
        self.assertEqual(self.service.calls, [])

    def test_a_list_lets_requests_stay_as_they_are(self) -> None:
        kms = self.start_enclave(keys=[OURS, SECOND])
        blob = self.store.wrap(SECOND, b"second")
        self.assertEqual(kms.decrypt(CiphertextBlob=blob)["Plaintext"], b"second")
        # KMS would find the parent's key by this bare id, so the ARN must go in its place.
        for name in ["alias/ours", "ours", OURS]:
            self.assertEqual(kms.generate_data_key(KeyId=name, NumberOfBytes=1)["KeyId"], OURS)
        self.assertEqual(kms.describe_key(KeyId="alias/ours")["KeyMetadata"]["Arn"], OURS)
        self.assertEqual(
            kms.re_encrypt(CiphertextBlob=blob, DestinationKeyId="ours")["KeyId"], OURS
        )

    def test_a_list_shuts_out_every_other_key(self) -> None:
        kms = self.start_enclave(keys=[OURS])
        planted = self.store.wrap(PARENTS, b"planted")
        unlisted = f"{PARENTS}. is not in the manifest's kms.keys"
        with self.fails(DENIED, unlisted):
            kms.decrypt(CiphertextBlob=planted)
        with self.fails(DENIED, unlisted):
            kms.generate_data_key(KeyId="alias/redirected", NumberOfBytes=32)
        with self.fails(DENIED, unlisted):
            kms.sign(KeyId="alias/redirected", Message=b"m", SigningAlgorithm="ECDSA_SHA_256")
        with self.fails(DENIED, unlisted):
            kms.describe_key(KeyId="alias/redirected")
        with self.fails(DENIED, unlisted):
            kms.re_encrypt(CiphertextBlob=planted, DestinationKeyId=OURS)
        for name in [PARENTS, "parents"]:
            with self.fails(DENIED, "not in the manifest's kms.keys", sent=0):
                kms.decrypt(CiphertextBlob=planted, KeyId=name)

        # For these the reply would come too late, or would name no key.
        with self.fails(DENIED, r"set KeyId .*ID\)$", sent=0):
            kms.encrypt(KeyId="alias/ours", Plaintext=b"secret")
        with self.fails(DENIED, "set DestinationKeyId", sent=0):
            kms.re_encrypt(CiphertextBlob=planted, DestinationKeyId="alias/ours")
        with self.fails(DENIED, "set KeyId", sent=0):
            kms.enable_key(KeyId="alias/ours")
        with self.fails(DENIED, "set KeyId", sent=0):
            kms.decrypt(CiphertextBlob=planted, DryRun=True)

        # Of two KeyIds, KMS is sent only the one that was checked.
        twice = '{{"KeyId": "{}", "Key\\u0049d": "{}", "NumberOfBytes": 1}}'
        self.assertEqual(
            self.post("GenerateDataKey", twice.format(PARENTS, OURS))[1]["KeyId"], OURS
        )
        self.assertEqual(self.post("GenerateDataKey", twice.format(OURS, PARENTS))[0], 400)

    def test_the_reply_must_name_the_key_of_the_request(self) -> None:
        kms = self.start_enclave(keys=[OURS, SECOND])
        blob = self.store.wrap(OURS, b"ours")
        wrong = f"for {OURS}, but KMS used .{SECOND}"
        self.service.change_reply = lambda reply: reply | {"KeyId": SECOND}
        with self.fails(DENIED, wrong):
            kms.decrypt(KeyId=OURS, CiphertextBlob=blob)
        with self.fails(DENIED, wrong):
            kms.encrypt(KeyId=OURS, Plaintext=b"a")
        self.service.change_reply = lambda reply: reply | {"SourceKeyId": SECOND}
        with self.fails(DENIED, wrong):
            kms.re_encrypt(CiphertextBlob=blob, SourceKeyId=OURS, DestinationKeyId=OURS)

        # A bare id in the reply is enough only if KMS was sent the ARN.
        self.service.change_reply = lambda reply: reply | {"KeyId": "ours"}
        self.assertEqual(kms.decrypt(KeyId=OURS, CiphertextBlob=blob)["Plaintext"], b"ours")
        with self.fails(DENIED, "not in the manifest's kms.keys"):
            kms.decrypt(CiphertextBlob=blob)
