/** Chromium. With VESTIBULE_SCREENSHOTS, that folder gets a picture of each state of the page. */

import { deepEqual, equal, match, ok } from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import type { Page } from "playwright-core";
import type * as Package from "vestibule";

import { BULK, CHECKOUT, folder, start, startEnclave, withOtherPcr } from "./enclave.js";
import { browser, root, serve } from "./page.js";
import { endingOuterTls, endingTls, passThrough } from "./relays.js";

declare const vestibule: typeof Package;

const [built, development] = [await serve("built"), await serve("development")];
const enclave = await startEnclave(built, development);
const port = enclave.ports.get(443)!;

// The example's own service and manifest, but for the page's port.
const example = (name: string) => join(CHECKOUT, "examples/browser", name);
const dir = folder();
const manifest = readFileSync(example("enclaver.yaml"), "utf8");
const origins = `${built}", "${development}`;
writeFileSync(join(dir, "words.yaml"), manifest.replace("http://localhost:5173", origins));
const run = `run --simulate ${dir} --manifest ${dir}/words.yaml --publish 0:8443 --supervise --`;
const ports = await start("vestibule-proxy", [...run.split(" "), "python3", example("words.py")]);
const words = ports.get(8443)!;
const policy = readFileSync(join(dir, "policy.yaml"), "utf8");

const SECRET = "swordfish <img src=x> and then some more words, for a stream";

async function open(url: string): Promise<Page> {
  const page = await browser.newPage({ viewport: { width: 375, height: 667 } });
  await page.goto(url);
  return page;
}

async function send(origin: string, fields: Record<string, string>): Promise<Page> {
  const page = await open(origin);
  const url = `https://localhost:${words}/`;
  for (const [id, text] of Object.entries({ policy, url, body: SECRET, ...fields })) {
    await page.fill(`#${id}`, text);
  }
  await page.check("#simulated");
  await page.click("#request button");
  return page;
}

async function verdict(page: Page, state: string, form = "request"): Promise<string> {
  const text = await page.locator(`#${form}-verdict:not(.waiting, :empty)`).innerText();
  ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), "too wide");
  equal(await page.locator("img").count(), 0);
  const folder = process.env.VESTIBULE_SCREENSHOTS;
  if (folder) await page.screenshot({ path: join(folder, `${state}.png`), fullPage: true });
  return text;
}

const shown = (page: Page, text: string) => page.locator("#reply", { hasText: text }).waitFor();

test("a page from another origin attests the enclave, and shows a reply as it comes", async () => {
  for (const [origin, websocket] of [
    [built, ""],
    [development, `ws://localhost:${words}`],
  ] as const) {
    const page = await send(origin, { websocket });
    await shown(page, SECRET);
    ok((await page.locator("#reply").evaluate((reply) => reply.childNodes.length)) > 2);
    const text = await verdict(page, "simulated");
    match(text, /^SIMULATED[^]*Time[^]*Not AWS's/);
    ok(policy.includes(/PCR0\s+(\w+)/.exec(text)![1]!));
    await page.fill("#policy", "changed");
    equal(await page.innerText("#request-verdict"), "");
  }
});

test("a relay that ends the outer TLS records neither the request nor the reply", async () => {
  const relay = await endingOuterTls(words, "websocket");
  const page = await send(built, { websocket: `wss://localhost:${relay.port}` });
  await shown(page, SECRET);
  match(await verdict(page, "outer-relay"), /^SIMULATED/);
  const [up, down] = [Buffer.concat(relay.heard.up), Buffer.concat(relay.heard.down)];
  // It does hear what is in the clear: the inner ClientHello.
  ok(up.includes("vestibule/1") && down.length > SECRET.length);
  for (const part of ["swordfish", "POST", "HTTP/1"])
    ok(!up.includes(part) && !down.includes(part));
});

test("a relay that ends the inner TLS hears only the nonce", async () => {
  const inner = await endingTls(words);
  const outer = await endingOuterTls(inner.port, "tcp");
  const page = await send(built, { websocket: `wss://localhost:${outer.port}` });
  match(await verdict(page, "inner-relay"), /^Not verified\s+refused \(proof\)/);
  equal(Buffer.concat(inner.heard.up).length, 25);
});

test("other PCRs and an unlisted origin get no byte of the request", async () => {
  // The page names no ingress, so it must dial 443 to be understood there.
  const fields = { url: "https://localhost/secret", websocket: `ws://localhost:${port}` };
  const other = await send(built, { ...fields, policy: withOtherPcr(enclave.policy) });
  match(await verdict(other, "other-pcrs"), /^Not verified\s+refused \(pcr\): PCR0 is/);
  const elsewhere = built.replace("127.0.0.1", "localhost");
  const unlisted = await send(elsewhere, { ...fields, policy: enclave.policy });
  match(await verdict(unlisted, "unlisted-origin"), /^Not verified[^]*browser_origins/);
  ok(!(await enclave.events()).includes("/secret"));
  await shown(await send(built, { ...fields, policy: enclave.policy }), "200 OK");
});

test("a pasted document is checked, and what is wrong with one stays text", async () => {
  const page = await open(built);
  const check = async (state: string, document: string, policy: string) => {
    await page.fill("#policy", policy);
    await page.fill("#document", document);
    await page.click("#check button");
    return verdict(page, state, "check");
  };
  const own = (name: string) => readFileSync(join(CHECKOUT, "attest/testdata", name));
  match(await check("bad-policy", "00", "<img src=x>: 1"), /^Not verified[^]*<img src=x>/);
  match(await check("bad-document", "<img src=x>", `PCR0: ${"ab".repeat(48)}`), /\(format\)/);
  await page.check("#simulated");
  const simulated = await check(
    "pasted",
    own("plain.cbor").toString("hex"),
    String(own("policy.yaml")),
  );
  match(simulated, /^SIMULATED[^]*no freshness/);

  const data = process.env.VESTIBULE_TEST_DATA;
  if (!data) return;
  const known = JSON.parse(readFileSync(join(data, "expected.json"), "utf8")) as Known[];
  const { name, pcrs } = known.find((each) => !each.debug)!;
  const real = readFileSync(join(data, `documents/${name}.cbor`), "base64");
  match(await check("real", real, `PCR0: ${pcrs[0]}`), /^Verified: [^]*Root\s+AWS's/);
});

interface Known {
  name: string;
  debug: boolean;
  pcrs: string[];
}

test("bulk, streams, reuse, signals and certificates work in a page too", async () => {
  const page = await open(`${built}/bare.html`);
  const identity = { cert: enclave.read("billing.pem"), key: enclave.read("billing.key") };
  const given = [enclave.url(9443), { ...enclave.options(9443), ...identity }] as const;
  const seen = await page.evaluate(async ([url, options]) => {
    const { fetch, attestation } = await vestibule.connect(url, options);
    const bulk = await (await fetch(`/bytes?n=${8 << 20}`)).blob();
    const echoes = [];
    for (const body of [bulk, bulk.stream()]) {
      const response = await fetch("/", { method: "POST", body, duplex: "half" } as RequestInit);
      const { sha256, headers } = (await response.json()) as { sha256: string; headers: object };
      const isReused = vestibule.attestationOf(response) === attestation;
      echoes.push([sha256, isReused, "content-length" in headers, "client-cert" in headers]);
    }
    const aborting = new AbortController();
    const pending = fetch("/hang?page", { signal: aborting.signal }).catch((it: Error) => it.name);
    while (!(await (await fetch("/events")).text()).includes("/hang?page"));
    aborting.abort();
    return { echoes, aborted: await pending };
  }, given);
  const sha256 = createHash("sha256").update(BULK).digest("hex");
  deepEqual(seen, {
    echoes: [
      [sha256, true, true, true],
      [sha256, true, false, true],
    ],
    aborted: "AbortError",
  });
  await enclave.waitFor("left /hang?page");
});

test("a burst waits its turn, and an abort has its reason in a body too", async () => {
  const page = await open(`${built}/bare.html`);
  const seen = await page.evaluate(
    async ([url, options]) => {
      const { fetch } = await vestibule.connect(url, options);
      const one = async (_: unknown, n: number) =>
        (await (await fetch(`/bytes?n=${n}`)).blob()).size === n;
      const burst = await Promise.all(Array.from({ length: 400 }, one));
      const aborting = new AbortController();
      const text = (await fetch("/drip", { signal: aborting.signal })).text();
      aborting.abort();
      const aborted = await text.catch((error: Error) => error.name);
      await fetch("/release");
      return [burst.every(Boolean), aborted];
    },
    [enclave.url(), enclave.options()] as const,
  );
  deepEqual(seen, [true, "AbortError"]);
});

test("a burst outlasts slow handshakes, and unread replies do not hold it up", async () => {
  // Chromium would take 12 s to open all the WebSockets that it may.
  const slow = await passThrough(port, (_, far) => {
    far.cork();
    setTimeout(() => far.uncork(), 120);
  });
  const options = { ...enclave.options(), websocket: `ws://localhost:${slow}`, timeout: 5000 };
  const page = await open(`${built}/bare.html`);
  const sizes = await page.evaluate(
    async ([url, options]) => {
      const { fetch } = await vestibule.connect(url, options);
      const one = () => fetch("/bytes?n=200000", { signal: AbortSignal.timeout(60_000) });
      const replies = await Promise.all(Array.from({ length: 120 }, one));
      return Promise.all(replies.map(async (reply) => (await reply.blob()).size));
    },
    [enclave.url(), options] as const,
  );
  deepEqual(sizes, Array(120).fill(200_000));
});

test("a reply that lies unread in a page fails, before it takes all the memory", async () => {
  const page = await open(`${built}/bare.html`);
  const closed = page.waitForEvent("websocket").then((socket) => socket.waitForEvent("close"));
  const response = await page.evaluateHandle(
    async ([url, options]) => (await vestibule.connect(url, options)).fetch(`/bytes?n=${80 << 20}`),
    [enclave.url(), enclave.options()] as const,
  );
  await closed;
  match(
    await response.evaluate((it) => it.body!.pipeTo(new WritableStream()).then(String, String)),
    /64 MiB/,
  );
});

test("the guide's program runs on the installed tarball, over TCP and in a WebSocket", () => {
  const guide = readFileSync(join(CHECKOUT, "docs/guides/javascript-client.md"), "utf8");
  writeFileSync(join(root, "policy.yaml"), enclave.policy);
  for (const more of ["", `websocket: "ws://localhost:${port}"`]) {
    const program = /```js\n([^]*?)```/
      .exec(guide)![1]!
      .replace("https://api.example.com", enclave.url())
      .replace("{ policy }", `{ policy, allowSimulated: true, ingress: 443, ${more} }`);
    writeFileSync(join(root, "program.js"), `${program}\nclose();`);
    const flags = "WebSocket" in globalThis ? [] : ["--experimental-websocket", "--no-warnings"];
    match(String(execFileSync(process.execPath, [...flags, "program.js"], { cwd: root })), /^200 /);
  }
});

test("the time to a first attested reply is reported", async (context) => {
  const first = async ([url, options]: readonly [string, Package.ConnectOptions]) => {
    const start = performance.now();
    await vestibule.load();
    const loaded = performance.now();
    const response = await (await vestibule.connect(url, options)).fetch("/");
    await response.text();
    return { status: response.status, load: loaded - start, reply: performance.now() - loaded };
  };
  // For a moment, a new profile's own start takes much of a small machine.
  for (const pause of [0, 1000]) {
    const rounds = [];
    while (rounds.length < 9) {
      const page = await open(`${built}/bare.html`);
      await page.waitForTimeout(pause);
      rounds.push(await page.evaluate(first, [enclave.url(), enclave.options()] as const));
      await page.context().close();
    }
    ok(rounds.every(({ status }) => status === 200));
    const median = (times: number[]) => Math.round(times.sort((a, b) => a - b)[4]!);
    const [load, reply] = [rounds.map((it) => it.load), rounds.map((it) => it.reply)].map(median);
    context.diagnostic(
      `${pause} ms after a new profile opens: ${load} ms to load, ${reply} to a reply`,
    );
  }
});
