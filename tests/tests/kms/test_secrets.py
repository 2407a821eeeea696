"""The manifest's `secrets`, from an administrator's ciphertext to the program."""

import json
import subprocess
import time
from base64 import b64encode
from hashlib import sha384

from fixture import TEST_BINARY, KmsTestCase
from keystore import OURS, PARENTS, SECOND


def pcr16(database: str) -> str:
    """As the reference describes it."""
    encoding = f"vestibule settings v1\0DATABASE={database}\0".encode()
    return sha384(bytes(48) + sha384(encoding).digest()).hexdigest()


class Secrets(KmsTestCase):
    def setUp(self) -> None:
        super().setUp()
        self.write_manifest(keys=[OURS, SECOND])

    def seal(self, name: str = "PASSWORD", key: str = SECOND, secret: bytes = b"hunter 2") -> str:
        blob = self.store.wrap(key, secret, {"secret": name, "pcr16": pcr16("production")})
        return b64encode(blob).decode()

    def supply(self, ciphertext: str, database: str = "production") -> None:
        declared = {"settings": ["DATABASE"], "secrets": ["PASSWORD"]}
        self.manifest.write_text(json.dumps(json.loads(self.manifest.read_text()) | declared))
        (self.dir / "env").write_text(f"DATABASE={database}\nPASSWORD={ciphertext}\n")
        self.start_proxy("--settings", self.dir / "env")

    def supervise(self) -> "subprocess.CompletedProcess[str]":
        command = [*self.command("init"), "--", "printenv", "DATABASE", "PASSWORD"]
        return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)

    def refused(self, reason: str) -> None:
        outcome = self.supervise()
        self.assertEqual((outcome.returncode, outcome.stdout), (2, ""))
        self.assertRegex(outcome.stderr, reason)
        deadline = time.monotonic() + 60
        while "enclave failure" not in self.log() and time.monotonic() < deadline:
            time.sleep(0.05)
        self.assertRegex(self.log(), reason)
        self.assertNotIn("hunter", self.log())

    def test_a_supervised_program_gets_variables(self) -> None:
        self.supply(self.seal())
        outcome = self.supervise()
        self.assertEqual(outcome.stdout, "production\nhunter 2\n", outcome.stderr)

    def test_an_embedded_app_asks_its_runtime(self) -> None:
        self.supply(self.seal(secret=b"\0\xff"))
        app = self.start(TEST_BINARY, "kms", self.dir, self.manifest)
        assert app.stdout
        print("secret PASSWORD", file=app.stdin, flush=True)
        self.assertEqual(app.stdout.readline(), "ok 00ff\n")

    def test_it_does_not_open_under_other_settings(self) -> None:
        self.supply(self.seal(), "the-parents")
        self.refused(f"secret=PASSWORD,pcr16={pcr16('the-parents')}.*InvalidCiphertext")

    def test_it_does_not_open_under_another_name(self) -> None:
        self.supply(self.seal("TOKEN"))
        self.refused("secret PASSWORD.*InvalidCiphertext")

    def test_it_does_not_open_under_the_parents_key(self) -> None:
        self.supply(self.seal(key=PARENTS))
        self.refused("secret PASSWORD.*IncorrectKey")

    def test_no_variable_holds_a_zero_byte(self) -> None:
        self.supply(self.seal(secret=b"hunter\0"))
        self.refused("PASSWORD has a zero byte")

    def test_a_call_at_the_start_waits_longer_for_a_proxy_than_egress_does(self) -> None:
        app = self.start(TEST_BINARY, "kms", self.dir, self.manifest)
        assert app.stdout
        print("random 4", file=app.stdin, flush=True)
        time.sleep(11)
        self.start_proxy()
        self.assertRegex(app.stdout.readline(), "^ok ")
