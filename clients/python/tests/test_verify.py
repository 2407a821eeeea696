"""Documents by themselves, and policies."""

import json
import pickle
import subprocess
import sys
from typing import Any
from unittest import TestCase

from enclave import CHECKOUT

import vestibule

OWN = CHECKOUT / "attest/testdata"


def verdict(case: dict[str, Any]) -> dict[str, Any]:
    """As the program prints it."""
    nonce = None if case["nonce"] is None else bytes.fromhex(case["nonce"])
    try:
        policy = vestibule.Policy.parse(
            case["policy"], allow_simulated=case["allowSimulated"], allow_debug=case["allowDebug"]
        )
        document = bytes.fromhex(case["document"])
        verified = vestibule.verify(document, policy, nonce=nonce, archived=case["archived"])
    except ValueError:
        return {"verified": False, "rule": None}
    except vestibule.Refusal as refusal:
        refusal.evidence.pop("now", None)
        evidence = {"evidence": refusal.evidence} if refusal.rule != "format" else {}
        return {"verified": False, "rule": refusal.rule, **evidence}
    fields = {name: v.hex() if isinstance(v, bytes) else v for name, v in vars(verified).items()}
    del fields["claim"]
    return fields | {
        "verified": True,
        "warnings": list(verified.warnings),
        "timestamp": verified.timestamp.strftime("%Y-%m-%dT%H:%M:%SZ"),
        "pcrs": {str(index): value.hex() for index, value in verified.pcrs.items()},
    }


class Verifying(TestCase):
    def test_every_verdict_is_the_programs(self) -> None:
        script = CHECKOUT / "clients/testing/verdicts.py"
        cases = json.loads(subprocess.check_output([sys.executable, script]))
        self.assertLessEqual({None, "pcr", "format"}, {c["verdict"].get("rule") for c in cases})
        for case in cases:
            ours = verdict(case)
            self.assertEqual(ours, {name: case["verdict"].get(name) for name in ours})

    def test_a_live_check_needs_a_nonce_and_a_recent_document(self) -> None:
        document = (OWN / "plain.cbor").read_bytes()
        policy = vestibule.Policy.from_file(OWN / "policy.yaml", allow_simulated=True, max_age=1)
        self.assertRaisesRegex(ValueError, "archived=True", vestibule.verify, document, policy)
        with self.assertRaises(vestibule.Refusal) as stale:
            vestibule.verify(document.hex(), policy, nonce=bytes(20))
        self.assertEqual(pickle.loads(pickle.dumps(stale.exception)).rule, "freshness")

    def test_a_policy_that_cannot_be_used_says_why(self) -> None:
        load = vestibule.Policy.from_file
        self.assertRaisesRegex(ValueError, "allow_simulated", load, OWN / "policy.yaml")
        self.assertRaisesRegex(FileNotFoundError, "absent.yaml", load, "absent.yaml")
        self.assertRaisesRegex(ValueError, "at least one", vestibule.Transport, [])
        self.assertRaisesRegex(TypeError, "from_file", vestibule.Transport, "policy.yaml")
