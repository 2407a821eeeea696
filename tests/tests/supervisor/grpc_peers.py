"""gRPC's own server (`serve`) and client (`call`, `call-plain`), with messages of bytes."""

import queue
import ssl
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import grpc

TIME_LIMIT = 60
# Far more messages than all the windows and buffers on the way can hold.
MOST_FLOODED = 8192
OPTIONS = [("grpc.http2.bdp_probe", 0)]

flooded_messages = 0


def echo(request: bytes, context: grpc.ServicerContext) -> bytes:
    context.set_trailing_metadata((("length", str(len(request))),))
    if not request:
        context.abort(grpc.StatusCode.NOT_FOUND, "nothing to echo")
    return request


def chat(requests: Iterator[bytes], _: grpc.ServicerContext) -> Iterator[bytes]:
    return (request.upper() for request in requests)


def flood(_: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
    global flooded_messages
    while context.is_active():
        flooded_messages += 1
        yield bytes(1 << 16)


def count(_request: bytes, _context: grpc.ServicerContext) -> bytes:
    return b"%d" % flooded_messages


def serve() -> None:
    methods: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
        "Echo": grpc.unary_unary_rpc_method_handler(echo),
        "Chat": grpc.stream_stream_rpc_method_handler(chat),
        "Flood": grpc.unary_stream_rpc_method_handler(flood),
        "Count": grpc.unary_unary_rpc_method_handler(count),
    }
    handler = grpc.method_handlers_generic_handler("Test", methods)
    server = grpc.server(ThreadPoolExecutor(16), [handler])
    server.add_insecure_port("127.0.0.1:8080")
    server.start()
    server.wait_for_termination()


def call() -> None:
    certificate = ssl.get_server_certificate(("127.0.0.1", 443))
    trust = grpc.ssl_channel_credentials(certificate.encode())
    make_calls(grpc.secure_channel("localhost:443", trust, OPTIONS))


def call_plain() -> None:
    make_calls(grpc.insecure_channel("127.0.0.1:9000", OPTIONS))


def make_calls(channel: grpc.Channel) -> None:
    # Calls that nobody reads must stall, and hold up no other.
    flooded: grpc.UnaryStreamMultiCallable[bytes, bytes] = channel.unary_stream(
        "/Test/Flood"
    )
    unread = [flooded(b"") for _ in range(8)]
    for stream in unread:
        next(stream)
    counted: grpc.UnaryUnaryMultiCallable[bytes, bytes]
    counted = channel.unary_unary("/Test/Count")
    last = None
    while last != (last := int(counted(b"", timeout=TIME_LIMIT))):
        assert last < MOST_FLOODED, "nothing holds the floods back"

    echoed: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(
        "/Test/Echo"
    )
    message = bytes(range(251)) * 10_000
    reply, outcome = echoed.with_call(message, timeout=TIME_LIMIT)
    assert reply == message
    assert tuple(outcome.trailing_metadata()[0]) == ("length", str(len(message)))

    failure = echoed.future(b"", timeout=TIME_LIMIT)
    assert (failure.code(), failure.details()) == (
        grpc.StatusCode.NOT_FOUND,
        "nothing to echo",
    )

    # Each message is sent only when the last has been answered.
    outbox: queue.Queue[bytes] = queue.Queue()
    chatted: grpc.StreamStreamMultiCallable[bytes, bytes] = channel.stream_stream(
        "/Test/Chat"
    )
    answers = chatted(iter(outbox.get, b""), timeout=TIME_LIMIT)
    for word in (b"one", b"two", b"three"):
        outbox.put(word)
        assert next(answers) == word.upper()
    outbox.put(b"")
    assert not list(answers) and answers.code() == grpc.StatusCode.OK
    print("all calls passed")


if __name__ == "__main__":
    {"serve": serve, "call": call, "call-plain": call_plain}[sys.argv[1]]()
