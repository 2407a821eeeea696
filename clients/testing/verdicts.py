"""Prints cases for a verifier as JSON, each with what `vestibule-attest` says of it.

They are made of the project's own document, and of all in VESTIBULE_TEST_DATA if that is set.
"""

import json
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

OWN = Path(__file__).resolve().parents[2] / "attest/testdata"


def attest(document: bytes, *args: str) -> dict[str, Any]:
    command = ["vestibule-attest", *args, "--json", "-"]
    ran = subprocess.run(command, input=document, capture_output=True, check=False)
    return dict(json.loads(ran.stdout))


def case(
    document: bytes, policy: str, *flags: str, nonce: str | None = None, archived: bool = True
) -> dict[str, Any]:
    args = [*flags, *["--archived"] * archived, *[f"--nonce={nonce}"] * (nonce is not None)]
    with NamedTemporaryFile() as file:
        Path(file.name).write_bytes(policy.encode())
        verdict = attest(document, "verify", f"--policy={file.name}", *args)
    # The program calls a file that is no document unusable, and the libraries refuse it.
    if str(verdict.get("error")).startswith("-: "):
        verdict = {"verified": False, "rule": "format"}
    verdict.get("evidence", {}).pop("now", None)
    return {
        "document": document.hex(),
        "policy": policy,
        "allowDebug": "--allow-debug" in flags,
        "allowSimulated": "--allow-simulated" in flags,
        "nonce": nonce,
        "archived": archived,
        "verdict": verdict,
    }


def real_documents(data: Path) -> Iterator[dict[str, Any]]:
    for path in sorted(data.glob("*/*.cbor")):
        document = path.read_bytes()
        claimed = attest(document, "inspect")
        policy = f"PCR0: {claimed.get('pcrs', {}).get('0', 'ab' * 48)}"
        yield case(document, policy)
        yield case(document, policy, "--allow-debug", nonce=claimed.get("nonce"))
        yield case(document, f"PCR0: {'cd' * 48}", "--allow-debug")
        yield case(document, policy, "--allow-debug", nonce="ef" * 20)
        yield case(document, policy, "--allow-debug", nonce="ef" * 20, archived=False)
        for position in (len(document) // 2, 60, len(document) - 1):
            changed = bytearray(document)
            changed[position] ^= 1
            yield case(bytes(changed), policy, "--allow-debug")


def own_document() -> Iterator[dict[str, Any]]:
    document = (OWN / "plain.cbor").read_bytes()
    policy = (OWN / "policy.yaml").read_text()
    yield case(document, policy)
    for form in (document.hex(), json.dumps({"doc": list(document)}), "", "<b>no</b>"):
        yield case(form.encode(), policy, "--allow-simulated")

    # WebAssembly reads YAML by other code.
    pcr0 = attest(document, "inspect")["pcrs"]["0"]
    root = policy[policy.index("root:") :].split("\naccept")[0] + "\n"
    other = "12" * 48
    for pins in [
        f"PCR0: {pcr0}",
        f"pcr0: '0x{pcr0.upper()}' # a note",
        f"accept: [{{PCR0: {other}}}, {{PCR0: {pcr0}}}]\nsettings: ANY",
        f"accept:\n- &a {{PCR0: {other}}}\n- <<: *a\n  PCR0: {pcr0}",
        f"accept:\n- &a {{PCR0: {pcr0}, PCR1: {other}}}\n- <<: *a",
        f"Measurements: {{HashAlgorithm: 'Sha384 {{ ... }}', PCR0: {pcr0}}}\nEifVersion: 4",
        f"Measurements: {{PCR0: {pcr0}}}\n<<: {{PCR1: {other}}}",
        f"PCR0: {pcr0}\nPCR0: {other}",
        f"PCR0: {pcr0}\nPCR1:",
        f"PCR0: {pcr0}\nrevoked: true",
        f"PCR0: {pcr0}\n---\nPCR1: {other}",
        f"accept:\n- PCR0: {pcr0}\n\u00a0 PCR1: {other}",
        "accept: " + "[" * 5000,
        "",
    ]:
        text = root + pins
        yield case(document, text, "--allow-simulated")
        yield case(document, "\ufeff" + text.replace("\n", "\r\n\r\n"), "--allow-simulated")
    for printed in (f"{pcr0} PCR0", f'Building...\n{{"Measurements": {{"PCR0": "{pcr0}"}}}}'):
        yield case(document, printed)
    for line in (f"PCR0: {pcr0}", f'old image: {{"Measurements": {{"PCR0": "{pcr0}"}}}}'):
        for reason in ("!important since Friday", "{<<: ~}", "{1: a, '1': b}"):
            yield case(document, f"do not use: {reason}\n{line}")


cases = list(own_document())
if outside := os.environ.get("VESTIBULE_TEST_DATA"):
    real = list(real_documents(Path(outside)))
    assert real, f"{outside} has no documents"
    cases += real
print(json.dumps(cases))
