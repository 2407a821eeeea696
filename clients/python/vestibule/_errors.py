"""The exceptions that the native module raises."""

import json
from typing import Any


class Error(Exception):
    """A session has failed. Callers get it as httpx's exception, or as a socket's."""


class Refusal(Exception):
    """A document was not accepted. Nothing but the nonce was sent to its server."""

    rule: str
    """The rule's short and stable name, such as `pcr`."""
    evidence: dict[str, Any]
    """The values in the message, such as `expected` and `actual`. Bytes are in hex."""

    def __init__(self, message: str, rule: str, evidence_json: str) -> None:
        super().__init__(message, rule, evidence_json)
        self.rule = rule
        self.evidence = json.loads(evidence_json)

    def __str__(self) -> str:
        return f"refused ({self.rule}): {self.args[0]}"
