"""httpx through both transports."""

import asyncio
import os
import re
import socket
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from hashlib import sha256
from unittest import IsolatedAsyncioTestCase, TestCase, mock

import httpx
from enclave import CHECKOUT, enclave, pattern

import vestibule

BULK = 8 << 20


class Sync(TestCase):
    def test_the_guides_example_runs(self) -> None:
        guide = (CHECKOUT / "docs/guides/python-client.md").read_text()
        code = re.findall(r"```python\n(.*?)```", guide, re.DOTALL)[0]
        code = code.replace("https://api.example.com", enclave().url())
        code = code.replace('.yaml"', '.yaml", allow_simulated=True')
        with chdir(enclave().dir), mock.patch("builtins.print") as printed:
            exec(code.replace("Transport(policy", "Transport(policy, ingress=443"), {})  # noqa: S102
        self.assertEqual(printed.call_args.args[0], 200)

    def test_a_connection_is_attested_once_and_carries_bulk_in_either_version(self) -> None:
        for http2, version in [(False, "HTTP/1.1"), (True, "HTTP/2")]:
            with enclave().client(http2=http2) as client:
                down = client.get(f"/bytes?n={BULK}")
                up = client.post("/", content=pattern(BULK))
            self.assertTrue(down.content == pattern(BULK))
            self.assertEqual(up.json()["sha256"], sha256(pattern(BULK)).hexdigest())
            self.assertEqual(up.json()["headers"]["accept-encoding"], "identity")
            self.assertEqual(up.http_version, version)
            attestation = up.extensions["attestation"]
            self.assertIs(attestation, down.extensions["attestation"])
            self.assertEqual((attestation.assurance, attestation.aws_root), ("connection", False))
            self.assertIn(attestation.pcrs[0].hex(), (enclave().dir / "policy.yaml").read_text())

    def test_bodies_stream_both_ways(self) -> None:
        def pieces() -> Iterator[bytes]:
            yield b"one"
            enclave().wait_for("piece of /sync")
            yield b"two"

        with enclave().client() as client, client.stream("GET", "/drip") as response:
            lines = response.iter_lines()
            self.assertEqual(next(lines), "first")
            client.get("/release")
            self.assertEqual(list(lines), ["second"])
            echo = client.post("/sync", content=pieces()).json()
        self.assertEqual(echo["sha256"], sha256(b"onetwo").hexdigest())

    def test_other_threads_run_while_one_waits(self) -> None:
        with enclave().client() as client, ThreadPoolExecutor() as pool:
            waiting = pool.submit(client.get, "/drip?thread")
            enclave().wait_for("/drip?thread")
            client.get("/release")
            self.assertEqual(waiting.result().text, "first\nsecond\n")

    def test_a_cut_and_a_time_out_are_httpxs_errors(self) -> None:
        with enclave().client() as client:
            with client.stream("GET", "/cut") as response:
                client.get("/release")
                self.assertRaisesRegex(httpx.ReadError, "cut|reset", response.read)
            self.assertRaises(httpx.ReadTimeout, client.get, "/hang", timeout=(60, 0.1, 60, 60))
            with socket.create_server(("127.0.0.1", 0)) as silent:
                url = f"https://127.0.0.1:{silent.getsockname()[1]}/"
                self.assertRaises(httpx.ConnectTimeout, client.get, url, timeout=0.1)
            self.assertRaises(httpx.ConnectError, client.get, url)
        with enclave().client(7000) as client:
            self.assertRaisesRegex(httpx.ConnectError, "serves no HTTP", client.get, "/")

    def test_other_pcrs_and_another_port_get_no_request(self) -> None:
        transport = vestibule.Transport(enclave().other_policy(), ingress=443)
        with (
            httpx.Client(transport=transport) as client,
            self.assertRaises(vestibule.Refusal) as no,
        ):
            client.get(f"{enclave().url()}/secret")
        self.assertEqual(no.exception.rule, "pcr")
        self.assertEqual(no.exception.evidence["expected"], "ab" * 48)
        with (
            enclave().client() as client,
            self.assertRaisesRegex(vestibule.Refusal, "ingress 9443"),
        ):
            client.get(f"{enclave().url(9443)}/secret")
        self.assertNotIn("/secret", enclave().events())

    def test_any_of_several_policies_will_do(self) -> None:
        transport = vestibule.Transport([enclave().other_policy(), enclave().policy], ingress=443)
        with httpx.Client(transport=transport) as client:
            self.assertEqual(client.get(enclave().url()).status_code, 200)

    def test_a_relay_with_its_own_key_hears_only_the_nonce(self) -> None:
        with enclave().impostor() as (port, heard), enclave().client() as client:
            self.assertRaisesRegex(
                vestibule.Refusal, r"refused \(proof\)", client.get, f"https://localhost:{port}/"
            )
        self.assertEqual(len(heard), 25)

    def test_a_busy_enclave_is_tried_again_within_the_time_limit(self) -> None:
        with enclave().impostor(busy=2) as (port, heard), enclave().client() as client:
            self.assertEqual(client.get(f"https://localhost:{port}/").status_code, 200)
        self.assertEqual(len(heard), 50)
        self.assertNotEqual(heard[:25], heard[25:])
        with enclave().impostor(busy=999) as (port, _), enclave().client() as client:
            too_late = (httpx.ConnectError, httpx.ConnectTimeout)
            self.assertRaises(too_late, client.get, f"https://localhost:{port}/", timeout=0.3)

    def test_neither_a_redirect_nor_a_proxy_variable_leads_around_it(self) -> None:
        proxy = f"http://127.0.0.1:{enclave().ports[7000]}"
        with mock.patch.dict(os.environ, https_proxy=proxy), enclave().client() as client:
            self.assertIn("attestation", client.get("/").extensions)
            with self.assertRaises(httpx.UnsupportedProtocol):
                client.get(f"/redirect?status=302&to={proxy}", follow_redirects=True)

    def test_a_port_with_a_client_ca_needs_the_certificate(self) -> None:
        with enclave().client(9443) as client:
            self.assertRaisesRegex(httpx.ConnectError, "client certificate", client.get, "/")
        foreign = (enclave().dir / "impostor.pem", enclave().dir / "impostor.key")
        with enclave().client(9443, cert=foreign) as client:
            self.assertRaisesRegex(httpx.ConnectError, "`client_ca`", client.get, "/")
        with enclave().client(9443, cert=enclave().cert) as client:
            self.assertIn("client-cert", client.get("/").json()["headers"])


class Async(IsolatedAsyncioTestCase):
    async def test_requests_share_the_pools_connections(self) -> None:
        async with enclave().async_client(limits=httpx.Limits(max_connections=3)) as client:
            replies = await asyncio.gather(*(client.get(f"/bytes?n={n}000") for n in range(30)))
        self.assertTrue(all(r.content == pattern(n * 1000) for n, r in enumerate(replies)))
        self.assertEqual(len({id(reply.extensions["attestation"]) for reply in replies}), 3)

    async def test_bodies_stream_both_ways(self) -> None:
        async def pieces() -> AsyncIterator[bytes]:
            yield pattern(BULK)
            await asyncio.to_thread(enclave().wait_for, "piece of /async")
            yield b"two"

        async with enclave().async_client() as client, client.stream("GET", "/drip") as response:
            lines = response.aiter_lines()
            self.assertEqual(await anext(lines), "first")
            await client.get("/release")
            self.assertEqual([line async for line in lines], ["second"])
            echo = (await client.post("/async", content=pieces())).json()
        self.assertEqual(echo["sha256"], sha256(pattern(BULK) + b"two").hexdigest())

    async def test_cancelling_a_request_ends_it_in_the_enclave(self) -> None:
        async with enclave().async_client() as client:
            task = asyncio.create_task(client.get("/hang?async"))
            await asyncio.to_thread(enclave().wait_for, "/hang?async")
            task.cancel()
            await asyncio.to_thread(enclave().wait_for, "left /hang?async")

    async def test_it_refuses_a_relay_waits_out_a_busy_enclave_and_presents_a_certificate(
        self,
    ) -> None:
        with enclave().impostor() as (port, heard), self.assertRaises(vestibule.Refusal):
            async with enclave().async_client() as client:
                await client.get(f"https://localhost:{port}/")
        self.assertEqual(len(heard), 25)
        with enclave().impostor(busy=1) as (port, _):
            async with enclave().async_client(http2=True) as client:
                self.assertEqual((await client.get(f"https://localhost:{port}/")).status_code, 200)
        async with enclave().async_client(9443, cert=enclave().cert) as client:
            self.assertIn("client-cert", (await client.get("/")).json()["headers"])
