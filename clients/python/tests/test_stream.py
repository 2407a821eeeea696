"""A stream of bytes, and each way for it to end."""

from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from unittest import TestCase
from unittest.mock import patch

from enclave import enclave, pattern

import vestibule


def opened() -> vestibule.Stream:
    return vestibule.open_stream("localhost", enclave().ports[7000], enclave().policy, ingress=7000)


def greeted(name: str) -> vestibule.Stream:
    stream = opened()
    stream.timeout = 60
    assert stream.recv(2) + stream.recv() == b"hello\n"
    stream.sendall(f"{name}\n".encode())
    return stream


class Streams(TestCase):
    def test_one_thread_writes_while_another_reads_until_the_half_close(self) -> None:
        with greeted("bulk") as stream, ThreadPoolExecutor() as pool:
            echo = pool.submit(lambda: b"".join(iter(stream.recv, b"")))
            stream.sendall(pattern(12 << 20))
            stream.shutdown()
            self.assertTrue(echo.result() == pattern(12 << 20))
            self.assertRaises(BrokenPipeError, stream.sendall, b"late")
            self.assertEqual(stream.attestation.assurance, "connection")

    def test_a_cut_is_never_an_end_and_a_time_out_loses_nothing(self) -> None:
        with greeted("reset") as stream:
            self.assertRaises(ConnectionError, stream.recv)
            self.assertRaises(ConnectionError, stream.recv)
        with greeted("slow") as stream:
            for stream.timeout in (0.05, 0):
                self.assertRaises(TimeoutError, stream.recv)
            stream.timeout = 60
            stream.sendall(b"!")
            self.assertEqual(stream.recv(), b"!")

    def test_a_with_block_ends_it_cleanly_unless_it_raises(self) -> None:
        with greeted("calm"):
            pass
        enclave().wait_for("calm ended")
        with suppress(ZeroDivisionError), greeted("rash") as stream:
            stream.sendall(b"!")
            stream.recv()
            raise ZeroDivisionError
        enclave().wait_for("rash was cut")

    def test_leaving_a_block_with_input_unread_loses_no_output(self) -> None:
        with opened() as stream:
            stream.sendall(b"sink\n" + pattern(4 << 20))
        enclave().wait_for(f"sink took {4 << 20}")
        # The greeting was dropped, so this is no clean end.
        self.assertRaisesRegex(ConnectionError, "unread", stream.recv)

    @patch("vestibule._stream.LINGER_SECONDS", 0.3)
    def test_leaving_a_block_fails_if_the_enclave_does_not_end(self) -> None:
        # The longer one leaves a thread waiting in `sendall`.
        for length in (1, 256 << 20):
            with (
                ThreadPoolExecutor() as pool,
                self.assertRaisesRegex(TimeoutError, "may be lost"),
                greeted("deaf") as stream,
            ):
                stream.timeout = None
                wait([pool.submit(stream.sendall, bytes(length))], 0.2)
            with enclave().client() as client:
                client.get("/release")

    @patch("vestibule._stream.LINGER_SECONDS", 0.3)
    def test_a_record_that_comes_a_byte_at_a_time_extends_no_limit(self) -> None:
        with (
            enclave().slow_relay(7000) as (port, is_slow),
            self.assertRaisesRegex(TimeoutError, "may be lost"),
            vestibule.open_stream("localhost", port, enclave().policy, ingress=7000) as stream,
        ):
            self.assertEqual(stream.recv(), b"hello\n")
            is_slow.set()
            stream.sendall(b"drip\n" + bytes(200))
            stream.timeout = 0.3
            self.assertRaises(TimeoutError, stream.recv)

    def test_close_wakes_a_reader(self) -> None:
        stream = greeted("waiting")
        stream.timeout = None
        with ThreadPoolExecutor() as pool:
            reader = pool.submit(stream.recv)
            self.assertRaises(TimeoutError, reader.result, 0.2)
            stream.close()
            self.assertRaises(ConnectionError, reader.result, 60)

    def test_other_pcrs_are_refused(self) -> None:
        with self.assertRaisesRegex(vestibule.Refusal, "PCR0"):
            vestibule.open_stream(
                "localhost", enclave().ports[7000], enclave().other_policy(), ingress=7000
            )
