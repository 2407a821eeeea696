"""Credentials, TLS and egress."""

import os
import time
from collections.abc import Callable
from unittest.mock import patch

from botocore.exceptions import ClientError

import pki
from fixture import KmsTestCase

FAILED = "KMSInternalException"


class Credentials(KmsTestCase):
    def test_no_call_fails_across_rotations(self) -> None:
        kms = self.start_enclave()
        self.metadata.lifetime = 4
        deadline = time.monotonic() + 120
        # Until they have been renewed three times, and not for every call.
        while not 4 <= len(self.metadata.issued) < len(self.service.calls) / 2:
            self.assertLess(time.monotonic(), deadline)
            # Credentials that were valid when a call began pass, however long it takes.
            self.service.now = time.time()
            kms.list_keys()
            time.sleep(0.05)
        self.assertEqual({call.error for call in self.service.calls}, {None})

    def test_a_failed_renewal_leaves_valid_credentials_in_use(self) -> None:
        kms = self.start_enclave()
        warning = "the old ones are still in use"
        # Renewal begins at half time. If a busy machine misses the other half, try a longer life.
        for self.metadata.lifetime in [4, 16, 64]:
            self.metadata.role = "attached"
            kms.list_keys()
            self.metadata.role = None
            warnings = self.log().count(warning)
            try:
                while self.log().count(warning) == warnings:
                    kms.list_keys()
                    time.sleep(0.1)
                kms.list_keys()
                return
            except ClientError:
                self.assertGreater(time.time() + 1, max(self.metadata.expiry.values()))
        self.fail("no renewal was tried while the credentials were valid")

    def test_an_expired_token_is_replaced_once(self) -> None:
        kms = self.start_enclave()
        kms.list_keys()
        self.metadata.expire_all()
        kms.generate_random(NumberOfBytes=1)
        errors = [call.error for call in self.service.calls]
        self.assertEqual(errors, [None, "ExpiredTokenException", None])
        self.service.next_errors = ["ExpiredTokenException"] * 3
        with self.fails("ExpiredTokenException", sent=2):
            kms.list_keys()

    def test_a_missing_role_is_named_and_can_be_added_later(self) -> None:
        kms = self.start_enclave()
        for self.metadata.role, message in [(None, "has no IAM role"), ("../a b", "names no role")]:
            with self.fails(FAILED, message, sent=0):
                kms.list_keys()
        self.metadata.role = "attached"
        kms.list_keys()


class Connections(KmsTestCase):
    def test_a_wrong_name_is_named(self) -> None:
        self.kms_port = self.serve_kms("other.test")
        with self.fails(FAILED, 'not valid for name "host".*other.test', sent=0):
            self.start_enclave().list_keys()

    def test_a_wrong_root_is_named(self) -> None:
        kms = self.start_enclave(roots=pki.Authority("Another Root").pem.decode())
        with self.fails(FAILED, "not issued under a trusted root.*Another Root.*kms.roots", sent=0):
            kms.list_keys()

    def test_by_default_the_roots_are_amazons_and_not_the_machines(self) -> None:
        (self.dir / "ca.pem").write_bytes(self.authority.pem)
        with patch.dict(os.environ, SSL_CERT_FILE=str(self.dir / "ca.pem")):
            kms = self.start_enclave(roots=None)
        with self.fails(FAILED, "not issued under a trusted root.*Amazon Root CA 1", sent=0):
            kms.list_keys()

    def test_a_denial_names_the_rule_to_add(self) -> None:
        forbidden = f"host:{self.serve_kms('host')}"
        self.start_enclave(endpoints={"test-region-2": forbidden})
        with self.fails("AccessDeniedException", f"egress rules to allow `{forbidden}`", sent=0):
            self.client("test-region-2").list_keys()
        self.assertEqual(self.metadata.requests, 0)


class Mock(KmsTestCase):
    def test_its_checks_can_fail(self) -> None:
        kms = self.start_enclave()
        kms.generate_random(NumberOfBytes=1)
        [credentials] = self.metadata.issued.values()
        # Each fault is found earlier than the one before it.
        spoilers: dict[str, Callable[[], object]] = {
            "assert pcr0": lambda: (self.dir / "policy.yaml").write_text("PCR0: 00"),
            "root.pem": lambda: (self.dir / "root.pem").write_bytes(self.authority.pem),
            "assert signature": lambda: setattr(credentials, "secret_key", "another"),
        }
        for check, spoil in spoilers.items():
            spoil()
            with self.assertRaises(ClientError):
                kms.generate_random(NumberOfBytes=1)
            self.assertIn(check, self.faults.pop())
