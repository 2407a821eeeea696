"""The arguments that every kind of client takes."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from ._native import Client, Policy

Policies = Policy | Iterable[Policy]
File = str | PathLike[str]
Cert = File | tuple[File, File]


def policy_list(policy: Policies) -> list[Policy]:
    policies = list(policy) if isinstance(policy, Iterable) else [policy]
    if not all(isinstance(each, Policy) for each in policies):
        raise TypeError(
            "expected a Policy, as from vestibule.Policy.from_file(), or a list of them"
        )
    return policies


def make_client(policy: Policies, ingress: int | None, cert: Cert | None) -> Client:
    if ingress is not None and not 0 < ingress < 65536:
        raise ValueError("`ingress` is a port from 1 to 65535")
    identity = None
    if cert is not None:
        chain, key = cert if isinstance(cert, tuple) else (cert, cert)
        identity = Path(chain).read_bytes(), Path(key).read_bytes()
    return Client(policy_list(policy), ingress, identity)
