"""usage: benchmark.py URL POLICY

Prints the rate of each transport over that of httpx's own, against one simulated enclave. The two
take turns, and each figure is the median of the rounds' ratios.
"""

import asyncio
import sys
import time
from collections.abc import Callable
from statistics import quantiles

import httpx

import vestibule

ROUNDS = 31
url, policy_file = sys.argv[1:]
policy = vestibule.Policy.from_file(policy_file, allow_simulated=True)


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
    return lambda: [client.get(url + path).raise_for_status() for _ in range(count)]


def at_once(runner: asyncio.Runner, client: httpx.AsyncClient) -> Callable[[], object]:
    async def caller() -> None:
        for _ in range(25):
            (await client.get(f"{url}/hello-world")).raise_for_status()

    async def callers() -> None:
        await asyncio.gather(*(caller() for _ in range(8)))

    return lambda: runner.run(callers())


clients = httpx.Client(transport=vestibule.Transport(policy)), httpx.Client(verify=False)
compare("small requests", *(in_turn(client, "/hello-world", 200) for client in clients))
compare("downloads of 16 MiB", *(in_turn(client, f"/bytes/{16 << 20}", 2) for client in clients))
with asyncio.Runner() as runner:
    ours = httpx.AsyncClient(transport=vestibule.AsyncTransport(policy))
    compare("async, 8 callers", at_once(runner, ours), at_once(runner, httpx.AsyncClient(verify=False)))
