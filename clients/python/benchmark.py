"""Prints the rate of each transport over that of httpx's own, against one simulated enclave.

The two take turns, and each figure is the median of the rounds' ratios. It needs `vestibule-proxy`
and `hello-world` on the PATH.
"""

import asyncio
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from statistics import quantiles
from tempfile import TemporaryDirectory

import httpx

import vestibule

ROUNDS = 31


def compare(name: str, ours: Callable[[], object], theirs: Callable[[], object]) -> None:
    def seconds(work: Callable[[], object]) -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    ratios = []
    for turn in range(ROUNDS + 1):
        times = {work: seconds(work) for work in [ours, theirs][:: 1 if turn % 2 else -1]}
        ratios.append(times[theirs] / times[ours])
    low, median, high = quantiles(ratios[1:])
    print(f"{name:28} {median:.2f} of httpx's rate (quartiles {low:.2f} and {high:.2f})")


def in_turn(client: httpx.Client, path: str, count: int) -> Callable[[], object]:
    return lambda: [client.get(path).raise_for_status() for _ in range(count)]


def at_once(runner: asyncio.Runner, client: httpx.AsyncClient) -> Callable[[], object]:
    async def caller() -> None:
        for _ in range(25):
            (await client.get("/hello-world")).raise_for_status()

    async def callers() -> None:
        await asyncio.gather(*(caller() for _ in range(8)))

    return lambda: runner.run(callers())


def measure(url: str, policy: vestibule.Policy) -> None:
    ours = httpx.Client(base_url=url, transport=vestibule.Transport(policy))
    theirs = httpx.Client(base_url=url, verify=False)
    for name, path, count in [("small", "/hello-world", 200), ("16 MiB", f"/bytes/{16 << 20}", 2)]:
        compare(f"{name} replies", in_turn(ours, path, count), in_turn(theirs, path, count))
    with asyncio.Runner() as runner:
        async_ours = httpx.AsyncClient(base_url=url, transport=vestibule.AsyncTransport(policy))
        async_theirs = httpx.AsyncClient(base_url=url, verify=False)
        compare("async, 8 callers", at_once(runner, async_ours), at_once(runner, async_theirs))


with TemporaryDirectory() as folder:
    run = ["vestibule-proxy", "run", "--simulate", folder, "--publish=0:8443", "--", "hello-world"]
    with subprocess.Popen(run, stdout=subprocess.PIPE, text=True) as proxy:
        try:
            assert proxy.stdout
            port = next(line for line in proxy.stdout if "ingress" in line).split(":")[-1].strip()
            policy = vestibule.Policy.from_file(Path(folder, "policy.yaml"), allow_simulated=True)
            measure(f"https://127.0.0.1:{port}", policy)
        finally:
            proxy.terminate()
