"""Attested connections to AWS Nitro Enclaves.

policy = vestibule.Policy.from_file("policy.yaml")
httpx.Client(transport=vestibule.Transport(policy)).get("https://api.example.com/")
"""

from ._attestation import Attestation, verify
from ._errors import Refusal
from ._native import Policy
from ._stream import Stream, open_stream
from ._transport import AsyncTransport, Transport

__all__ = [
    "AsyncTransport",
    "Attestation",
    "Policy",
    "Refusal",
    "Stream",
    "Transport",
    "open_stream",
    "verify",
]
