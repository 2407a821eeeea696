"""What was verified, and the check of a document by itself."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import Literal

from . import _native
from ._options import Policies, policy_list

EPOCH = datetime.fromtimestamp(0, timezone.utc)


@dataclass(frozen=True)
class Attestation:
    """A document that a policy has accepted."""

    assurance: Literal["archived", "fresh", "connection"]
    """Only `connection` says anything about whom you are talking to."""
    aws_root: bool
    """False if the policy has a root of its own, as a simulator's does."""
    root_sha256: bytes
    warnings: tuple[str, ...]
    """What a reader might wrongly take for proved."""
    module_id: str
    timestamp: datetime
    debug: bool
    pcrs: Mapping[int, bytes]
    nonce: bytes | None
    user_data: bytes | None
    public_key: bytes | None
    claim: bytes | None
    """What the enclave's app has added to its statement."""


def from_report(text: str) -> Attestation:
    report = json.loads(text)
    return Attestation(
        assurance=report["assurance"],
        aws_root=report["aws_root"],
        root_sha256=bytes.fromhex(report["root_sha256"]),
        warnings=tuple(report["warnings"]),
        module_id=report["module_id"],
        timestamp=EPOCH + timedelta(milliseconds=report["timestamp_ms"]),
        debug=report["debug"],
        pcrs=dict(sorted((int(n), bytes.fromhex(value)) for n, value in report["pcrs"].items())),
        nonce=optional_bytes(report["nonce"]),
        user_data=optional_bytes(report["user_data"]),
        public_key=optional_bytes(report["public_key"]),
        claim=optional_bytes((report["statement"] or {}).get("claim")),
    )


def optional_bytes(digits: str | None) -> bytes | None:
    return None if digits is None else bytes.fromhex(digits)


def verify(
    document: bytes | str, policy: Policies, *, nonce: bytes | None = None, archived: bool = False
) -> Attestation:
    """Checks a document that is raw, hex, base64 or inside JSON, and raises `Refusal` if it fails.

    It must hold `nonce` and be recent. With `archived` it is checked at its own time, which proves
    no freshness. Either way, anyone could have relayed it.
    """
    data = document.encode() if isinstance(document, str) else document
    return from_report(_native.verify(data, policy_list(policy), nonce, archived))
