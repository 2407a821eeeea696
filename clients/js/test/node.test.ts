/** `fetch` in Node, against a simulated enclave. */

import { deepEqual, equal, match, notEqual, ok, rejects } from "node:assert/strict";
import { execFile } from "node:child_process";
import { createHash } from "node:crypto";
import { type Socket, createServer } from "node:net";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

import { Refusal, attestationOf, connect } from "vestibule";

import { Connection } from "../dist/connection.js";
import { BULK, atEnd, startEnclave, until, withOtherPcr } from "./enclave.js";
import { busyAtFirst, endingTls, listen, passThrough } from "./relays.js";

const enclave = await startEnclave();
const { fetch, waitFor } = enclave;
const port = enclave.ports.get(443)!;

const sha256 = (bytes: Uint8Array | string) => createHash("sha256").update(bytes).digest("hex");
const encode = (text: string) => new TextEncoder().encode(text);

interface Echo {
  method: string;
  headers: Record<string, string>;
  sha256: string;
}
const echo = async (...args: Parameters<typeof fetch>) =>
  (await (await fetch(...args)).json()) as Echo;
const streaming = (body: ReadableStream) => ({ method: "POST", body, duplex: "half" });

test("it takes and gives the platform's own objects, and reuses its connection", async () => {
  const { fetch, attestation } = await enclave.client();
  const request = new Request(`${enclave.url()}/a?b#c`, { method: "PUT", body: "é" });
  const response = await fetch(request, { headers: { "X-Name": "é", Host: "other" } });
  ok(response instanceof Response && response.ok && !response.redirected);
  equal(response.url, `${enclave.url()}/a?b`);
  const seen = (await response.json()) as Echo;
  deepEqual([seen.method, seen.sha256, seen.headers["x-name"]], ["PUT", sha256("é"), "é"]);
  deepEqual([seen.headers["content-length"], seen.headers.host], ["2", enclave.url().slice(8)]);

  // Neither an empty body nor a short one that nobody reads holds the connection.
  for (const [path, method] of [
    ["/status?n=204", "GET"],
    ["/", "HEAD"],
    ["/", "GET"],
  ] as const) {
    const next = await fetch(path, { method });
    equal(attestationOf(next), attestation);
    await new Promise(setImmediate);
  }
  deepEqual([attestation.assurance, attestation.awsRoot], ["connection", false]);
  ok(enclave.policy.includes(attestation.pcrs[0]!));
});

test("it asks for no compression, and does not pretend to check integrity", async () => {
  const { headers } = await echo("/", { headers: { "Accept-Encoding": "br" } });
  equal(headers["accept-encoding"], "identity");
  await rejects(fetch("/", { integrity: "sha256-AAAA" }), /not supported/);
});

test("bulk passes whole, on several connections at once", async () => {
  const download = async () => (await fetch(`/bytes?n=${BULK.length}`)).arrayBuffer();
  const [first, second, up] = await Promise.all([
    download(),
    download(),
    echo("/", { method: "POST", body: BULK }),
  ]);
  const hashes = [first, second].map((bytes) => sha256(new Uint8Array(bytes)));
  deepEqual([...hashes, up.sha256], Array(3).fill(sha256(BULK)));
  equal(await (await fetch("/gzip")).text(), "packed");
});

test("bodies stream both ways", async () => {
  const reader = (await fetch("/drip")).body!.getReader();
  deepEqual((await reader.read()).value, encode("first\n"));
  await fetch("/release");
  deepEqual((await reader.read()).value, encode("second\n"));
  ok((await reader.read()).done);

  const body = new ReadableStream({
    async start(controller) {
      for (const piece of ["one", ""]) controller.enqueue(encode(piece));
      await waitFor("piece of /up");
      controller.enqueue(encode("two"));
      controller.close();
    },
  });
  equal((await echo("/up", streaming(body))).sha256, sha256("onetwo"));
});

test("cancelling a reply that has all come leaves the connection's next request alone", async () => {
  const { fetch } = await enclave.client();
  // A body may come later than its head, and only the connection's reuse shows that it has.
  let unwanted!: Response;
  await until("a reply that has freed its connection", async () => {
    unwanted = await fetch("/bytes?n=10");
    await sleep(20);
    return attestationOf(await fetch("/status?n=204")) === attestationOf(unwanted);
  });
  const next = await fetch("/drip");
  equal(attestationOf(next.clone()), attestationOf(unwanted));
  await unwanted.body!.cancel();
  await fetch("/release");
  equal(await next.text(), "first\nsecond\n");
});

test("a cut fails the body, and a failed upload never looks whole", async () => {
  const response = await fetch("/cut");
  await fetch("/release");
  await rejects(response.text(), TypeError);

  const body = new ReadableStream({
    async start(controller) {
      controller.enqueue(encode("one"));
      await waitFor("piece of /broken");
      controller.error(new Error("no more"));
    },
  });
  await rejects(fetch("/broken", streaming(body)), /request's body failed/);
  ok(!(await enclave.events()).includes("all of /broken"));
});

test("an early reply arrives, and cancels an endless upload", async () => {
  let isCancelled = false;
  const body = new ReadableStream({
    start: (controller) => controller.enqueue(encode("more")),
    cancel: () => void (isCancelled = true),
  });
  const response = await fetch("/early", streaming(body));
  deepEqual([response.status, await response.text()], [413, "too large"]);
  await until("the cancel", () => isCancelled);
});

test("a Blob is not copied before it is sent", async () => {
  let reads = 0;
  const body = new Blob(["more"]);
  // A copy would wait for this stream's end.
  body.stream = () =>
    new ReadableStream({ pull: (it) => void (reads++ < 2 && it.enqueue(encode("m"))) });
  const signal = AbortSignal.timeout(60_000);
  equal((await fetch("/early", { method: "POST", body, signal })).status, 413);
});

test("a signal aborts at every stage, and the enclave sees the client leave", async () => {
  const reason = new Error("enough");
  await rejects(fetch("/never", { signal: AbortSignal.abort(reason) }), reason);

  const waiting = new AbortController();
  const pending = fetch(new Request(`${enclave.url()}/hang`, { signal: waiting.signal }));
  await waitFor("/hang");
  gc!();
  waiting.abort(reason);
  await rejects(pending, reason);
  await waitFor("left /hang");

  const reading = new AbortController();
  const response = await fetch(`/bytes?n=${BULK.length}`, { signal: reading.signal });
  reading.abort(reason);
  await rejects(response.arrayBuffer(), reason);

  const silent = `https://127.0.0.1:${await listen(createServer())}`;
  const signal = AbortSignal.timeout(50);
  await rejects(connect(silent, { ...enclave.options(), signal }), (it) => it === signal.reason);
  await rejects(connect(silent, { ...enclave.options(), timeout: 50 }), /within 50 ms/);
  ok(!(await enclave.events()).includes("/never"));
});

test("a busy enclave is tried again, with a new nonce", async () => {
  const { port: busy, heard } = await busyAtFirst(port, 2);
  const { fetch, close } = await connect(`https://127.0.0.1:${busy}`, enclave.options());
  atEnd(close);
  equal((await fetch("/status?n=204")).status, 204);
  const requests = Buffer.concat(heard.up);
  equal(requests.length, 50);
  ok(!requests.subarray(0, 25).equals(requests.subarray(25)));
});

test("a signal aborts the pause before another try", { timeout: 60_000 }, async () => {
  const nothing = () => {};
  const opening = { output: nothing, receive: nothing, reconnect_ms: () => 90_000, free: nothing };
  const dial = () => ({ write: nothing, read: nothing, close: nothing });
  const signal = AbortSignal.timeout(20);
  await rejects(Connection.open(opening as never, dial as never, signal), { name: "TimeoutError" });
});

test("redirects are followed within the origin, and nothing is sent to another", async () => {
  const post = { method: "POST", body: "kept" };
  equal((await echo("/redirect?status=307&to=/", post)).sha256, sha256("kept"));
  const response = await fetch("/redirect?status=302&to=/there", post);
  deepEqual([response.redirected, response.url], [true, `${enclave.url()}/there`]);
  const seen = (await response.json()) as Echo;
  deepEqual([seen.method, seen.sha256], ["GET", sha256("")]);
  equal((await fetch("/redirect?status=301&to=/", { redirect: "manual" })).status, 301);
  await rejects(fetch("/redirect?status=301&to=/", { redirect: "error" }), /is a redirect/);
  await rejects(fetch("/redirect?status=302"), /over 20 redirects/);
  await rejects(fetch(`/redirect?status=307&to=http://localhost:${port}/`), /this client is for/);
  await rejects(fetch(enclave.url(9443)), /this client is for/);
});

test("other PCRs, another port and a relay with its own key are refused", async () => {
  const policy = withOtherPcr(enclave.policy);
  await rejects(enclave.client(443, { policy }), (refusal) => {
    ok(refusal instanceof Refusal);
    return refusal.rule === "pcr" && refusal.evidence.expected === "ab".repeat(48);
  });
  await enclave.client(443, { policy: [policy, enclave.policy] });
  await rejects(enclave.client(9443, { ingress: 443 }), { rule: "ingress" });
  await rejects(enclave.client(443, { allowSimulated: false }), /allowSimulated/);
  await rejects(enclave.client(443, { key: "" }), /needs `cert`/);

  const relay = await endingTls(port);
  await rejects(connect(`https://localhost:${relay.port}`, enclave.options()), { rule: "proof" });
  equal(Buffer.concat(relay.heard.up).length, 25);
});

test("each new connection is attested, and only a safe request is sent twice", async () => {
  const pairs: [Socket, Socket][] = [];
  const relay = await passThrough(port, (...pair) => pairs.push(pair));
  const client = await connect(`https://127.0.0.1:${relay}`, enclave.options());
  atEnd(client.close);
  const dropAtNextRequest = () => {
    const [near, far] = pairs.at(-1)!;
    near
      .unpipe(far)
      .once("data", () => near.destroy())
      .resume();
  };
  dropAtNextRequest();
  const response = await client.fetch("/");
  await response.text();
  notEqual(attestationOf(response), client.attestation);
  dropAtNextRequest();
  await rejects(client.fetch("/", { method: "POST" }), TypeError);
  equal(pairs.length, 2);
});

test("a port with a client_ca needs the certificate", async () => {
  const identity = (name: string) => ({
    cert: enclave.read(`${name}.pem`),
    key: enclave.read(`${name}.key`),
  });
  await rejects(enclave.client(9443), /requires a client certificate/);
  await rejects(enclave.client(9443, identity("impostor")), /client_ca/);
  const { fetch } = await enclave.client(9443, identity("billing"));
  match(await (await fetch("/")).text(), /client-cert/);
});

test("close fails what is open and what follows", async () => {
  const { fetch, close } = await enclave.client();
  const pending = fetch("/hang?closed");
  await waitFor("/hang?closed");
  close();
  await rejects(pending, /has been closed/);
  await rejects(fetch("/"), /has been closed/);
});

test("a program ends by itself, but not before its reply", async () => {
  const program = `import { connect } from "vestibule";
    const { fetch } = await connect("${enclave.url()}", ${JSON.stringify(enclave.options())});
    process.stdout.write(await (await fetch("/drip?program")).text());`;
  const args = ["--input-type=module", "--eval", program];
  const ran = promisify(execFile)(process.execPath, args, { timeout: 25_000 });
  await waitFor("/drip?program");
  await fetch("/release");
  equal((await ran).stdout, "first\nsecond\n");
});
