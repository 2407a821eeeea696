/** Replies that no well-behaved server sends, and any split of those that one does. */

import { deepEqual, equal, rejects } from "node:assert/strict";
import { test } from "node:test";

import type { Connection } from "../dist/connection.js";
import { readBody, readHead } from "../dist/http1.js";

async function parse(text: string, pieceLength: number) {
  let rest = Buffer.from(text, "latin1");
  const connection = {
    read() {
      const piece = rest.subarray(0, pieceLength);
      rest = rest.subarray(pieceLength);
      return Promise.resolve(piece);
    },
    unread: (bytes: Uint8Array) => void (rest = Buffer.concat([bytes, rest])),
  } as unknown as Connection;
  const head = await readHead(connection, "GET");
  let body = "";
  for await (const piece of readBody(connection, head.framing)) body += String(Buffer.from(piece));
  return { ...head, body, rest: String(rest) };
}

test("a reply is the same wherever it is split, and takes no byte of the next", async () => {
  const OK = "HTTP/1.1 200 OK\r\nA: 1\r\na:2 \r\n";
  for (const [text, keepsAlive, rest] of [
    [`HTTP/1.1 103 Hints\r\nlink: x\r\n\r\n${OK}Content-Length: 5\r\n\r\nhellonext`, true, "next"],
    [
      `${OK}Transfer-Encoding: Chunked\r\n\r\n2;x=y\r\nhe\r\n3\r\nllo\r\n0\r\nt: 1\r\n\r\nn`,
      true,
      "n",
    ],
    [`${OK}Connection: Close\r\nContent-Length: 5\r\n\r\nhello`, false, ""],
    [`${OK}\r\nhello`, false, ""],
  ] as const) {
    for (let length = 1; length <= text.length; length++) {
      const reply = await parse(text, length);
      deepEqual([reply.body, reply.keepsAlive, reply.rest], ["hello", keepsAlive, rest]);
      equal(reply.headers.get("a"), "1, 2");
    }
  }
});

test("a reply that is ambiguous, short or endless is an error", async () => {
  const OK = "HTTP/1.1 200 OK\r\n";
  const CHUNKED = `${OK}transfer-encoding: chunked\r\n`;
  for (const [text, problem] of [
    ["SSH-2.0\r\n", /status line/],
    ["HTTP/1.1 101 Switching\r\n\r\n", /status line/],
    [`${OK}no colon\r\n\r\n`, /header/],
    [`${OK}content-length: 1\r\ncontent-length: 2\r\n\r\nab`, /length/],
    [`${OK}content-length: -1\r\n\r\n`, /length/],
    [`${CHUNKED}content-length: 1\r\n\r\n`, /length/],
    [`${OK}content-length: 2\r\n\r\na`, /before its reply was whole/],
    [`${CHUNKED}\r\n1\r\na\r\n`, /before its reply was whole/],
    [`${CHUNKED}\r\n0x1\r\na\r\n`, /chunk size/],
    [`${CHUNKED}\r\n1\r\nab\r\n0\r\n\r\n`, /chunk is/],
    [`${OK}a: ${"b".repeat(70_000)}\r\n\r\n`, /over 64 KiB/],
    ["HTTP/1.1 100 Continue\r\n\r\n".repeat(3000), /over 64 KiB/],
  ] as const) {
    await rejects(parse(text, 4096), problem);
  }
});
