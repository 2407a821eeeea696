/** HTTP/1.1's messages (RFC 9112), on an attested connection. */

import type { Connection } from "./connection.js";

/** For a head, and again for the lines around each chunk. */
const MAX_HEAD = 64 * 1024;
const LINE_FEED = 10;

/** The framing is ours. A compressed reply's length would tell the parent of what is in it. */
const OWN_HEADERS = [
  "accept-encoding",
  "connection",
  "content-length",
  "expect",
  "host",
  "transfer-encoding",
  "upgrade",
];

export interface Outgoing {
  method: string;
  url: URL;
  headers: Headers;
  /** Only a `Blob` has a length, and can be sent again. */
  body: Blob | ReadableStream<Uint8Array> | null;
}

export interface Head {
  status: number;
  statusText: string;
  headers: Headers;
  /** The body's length, or how it ends. */
  framing: number | "chunked" | "close";
  keepsAlive: boolean;
}

/** A failure of the request's own body, and not of the connection. */
export class BodyError extends TypeError {}

export async function writeRequest(connection: Connection, request: Outgoing): Promise<void> {
  const { method, url, headers, body } = request;
  let head = `${method} ${url.pathname}${url.search} HTTP/1.1\r\n`;
  head += `host: ${url.host}\r\naccept-encoding: identity\r\n`;
  for (const [name, value] of headers) {
    if (!OWN_HEADERS.includes(name)) head += `${name}: ${value}\r\n`;
  }
  const isChunked = body instanceof ReadableStream;
  if (isChunked) {
    head += "transfer-encoding: chunked\r\n";
  } else if (body || ["POST", "PUT", "PATCH"].includes(method)) {
    head += `content-length: ${body?.size ?? 0}\r\n`;
  }
  await connection.write(latin1(`${head}\r\n`));
  if (!body) return;

  for await (const bytes of pieces(isChunked ? body : body.stream(), connection.closed)) {
    await connection.write(isChunked ? chunk(bytes) : bytes);
  }
  if (isChunked) await connection.write(latin1("0\r\n\r\n"));
}

/** The pieces of `body` that are not empty. It is cancelled if the connection closes first. */
async function* pieces(body: ReadableStream<unknown>, closed: AbortSignal) {
  const reader = body.getReader();
  const cancel = () => void reader.cancel(closed.reason).catch(() => {});
  closed.addEventListener("abort", cancel);
  try {
    for (;;) {
      const { done, value } = await reader.read().catch((cause: unknown) => {
        throw new BodyError("the request's body failed", { cause });
      });
      closed.throwIfAborted();
      if (done) return;
      if (!(value instanceof Uint8Array)) throw new BodyError("a body's pieces are Uint8Arrays");
      if (value.length > 0) yield value;
    }
  } finally {
    closed.removeEventListener("abort", cancel);
    cancel();
  }
}

function chunk(bytes: Uint8Array): Uint8Array {
  const size = latin1(`${bytes.length.toString(16)}\r\n`);
  const whole = new Uint8Array(size.length + bytes.length + 2);
  whole.set(size);
  whole.set(bytes, size.length);
  whole.set(latin1("\r\n"), whole.length - 2);
  return whole;
}

/** Reads the head of the final reply, past any such as 100 and 103. */
export async function readHead(connection: Connection, method: string): Promise<Head> {
  const lines = new Lines(connection);
  for (;;) {
    const start = /^HTTP\/1\.([01]) ([1-5]\d\d)(?: (.*))?$/.exec(await lines.next());
    if (!start || start[2] === "101") throw malformed("status line");
    const status = Number(start[2]);
    const headers = await lines.fields();
    if (status < 200) continue;
    const isEmpty = method === "HEAD" || status === 204 || status === 304;
    const framing = isEmpty ? 0 : framingOf(headers);
    const closes = /\bclose\b/i.test(headers.get("connection") ?? "") || framing === "close";
    const keepsAlive = start[1] === "1" && !closes;
    return { status, statusText: start[3] ?? "", headers, framing, keepsAlive };
  }
}

function framingOf(headers: Headers): Head["framing"] {
  const coding = headers.get("transfer-encoding")?.toLowerCase();
  const length = headers.get("content-length");
  if (coding === undefined && length === null) return "close";
  if (coding === "chunked" && length === null) return "chunked";
  if (coding === undefined && /^\d{1,15}$/.test(length ?? "")) return Number(length);
  throw malformed("length");
}

/** It ends only once the whole body has come. */
export async function* readBody(connection: Connection, framing: Head["framing"]) {
  if (framing === "close") {
    for (let bytes; (bytes = await connection.read()).length > 0;) yield bytes;
  } else if (framing === "chunked") {
    for (;;) {
      const lines = new Lines(connection);
      const digits = /^([0-9a-f]{1,13})[ \t]*(;.*)?$/i.exec(await lines.next())?.[1];
      if (digits === undefined) throw malformed("chunk size");
      const size = parseInt(digits, 16);
      if (size === 0) return void (await lines.fields());
      yield* readExactly(connection, size);
      if ((await lines.next()) !== "") throw malformed("chunk");
    }
  } else {
    yield* readExactly(connection, framing);
  }
}

async function* readExactly(connection: Connection, length: number) {
  for (let left = length; left > 0;) {
    const bytes = await readMore(connection);
    connection.unread(bytes.subarray(left));
    const part = bytes.subarray(0, left);
    left -= part.length;
    yield part;
  }
}

async function readMore(connection: Connection): Promise<Uint8Array> {
  const bytes = await connection.read();
  if (bytes.length === 0) throw new TypeError("the enclave closed before its reply was whole");
  return bytes;
}

/** Reads lines, up to `MAX_HEAD` bytes in all. */
class Lines {
  readonly #connection: Connection;
  #left = MAX_HEAD;

  constructor(connection: Connection) {
    this.#connection = connection;
  }

  async next(): Promise<string> {
    for (let line = ""; ;) {
      const bytes = await readMore(this.#connection);
      const end = bytes.indexOf(LINE_FEED) + 1;
      const part = bytes.subarray(0, end || bytes.length);
      if ((this.#left -= part.length) < 0) throw new TypeError("the reply's head is over 64 KiB");
      this.#connection.unread(bytes.subarray(part.length));
      for (const byte of part) line += String.fromCharCode(byte);
      if (end) return line.replace(/\r?\n$/, "");
    }
  }

  async fields(): Promise<Headers> {
    const headers = new Headers();
    for (let line; (line = await this.next()) !== "";) {
      const colon = line.indexOf(":");
      if (colon < 1) throw malformed("header");
      headers.append(line.slice(0, colon), line.slice(colon + 1));
    }
    return headers;
  }
}

/** `Headers` and `URL` allow no character past U+00FF, and no line break. */
function latin1(text: string): Uint8Array {
  return Uint8Array.from(text, (character) => character.charCodeAt(0));
}

function malformed(part: string): TypeError {
  return new TypeError(`the reply's ${part} is malformed`);
}
