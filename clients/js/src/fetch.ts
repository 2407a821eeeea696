/** What `fetch` means, above HTTP: the platform's objects, redirects and content codings. */

import type { Attestation } from "./attestation.js";
import { type Reply, exchange } from "./exchange.js";
import type { Outgoing } from "./http1.js";
import type { Pool } from "./pool.js";

const MAX_REDIRECTS = 20;
const REDIRECTS = [301, 302, 303, 307, 308];
const BODY_HEADERS = ["content-encoding", "content-language", "content-location", "content-type"];

const BODY_METHODS = ["arrayBuffer", "blob", "bytes", "formData", "json", "text"] as const;

const attestations = new WeakMap<Response, Attestation>();
/** In Node, a request's signal stops following its source once that request has been collected. */
const requests = new WeakMap<AbortSignal, unknown>();

/** What was verified of the connection that a response came on, if it is one of ours. */
export function attestationOf(response: Response): Attestation | undefined {
  return attestations.get(response);
}

/** @internal */
export async function attestedFetch(
  pool: Pool,
  base: URL,
  input: RequestInfo | URL,
  init?: RequestInit,
): Promise<Response> {
  const request = new Request(input instanceof Request ? input : new URL(input, base), init);
  const { method, signal } = request;
  requests.set(signal, [input, request]);
  if (request.integrity) throw new TypeError("`integrity` is not supported");
  const headers = new Headers(request.headers);
  if (!headers.has("accept")) headers.set("accept", "*/*");
  // A Blob may be a large file, and to take it from the request would copy it.
  const body = init?.body instanceof Blob ? init.body : await bodyOf(request);
  let outgoing = { method, url: new URL(request.url), headers, body };

  for (let redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
    if (outgoing.url.origin !== base.origin) {
      throw new TypeError(`this client is for ${base.origin}, and not for ${outgoing.url.origin}`);
    }
    const reply = await exchange(pool, outgoing, signal);
    const location = REDIRECTS.includes(reply.status) ? reply.headers.get("location") : null;
    if (location === null || request.redirect === "manual") {
      return respond(reply, outgoing, redirects > 0);
    }
    await discard(reply);
    if (request.redirect === "error") throw new TypeError("the reply is a redirect");
    outgoing = redirect(outgoing, reply.status, new URL(location, outgoing.url));
  }
  throw new TypeError(`there were over ${MAX_REDIRECTS} redirects`);
}

/** Many servers need a length, so only a body that was given as a stream is sent as one. */
async function bodyOf(request: Request): Promise<Outgoing["body"]> {
  if (request.body === null || ["GET", "HEAD"].includes(request.method)) return null;
  let copy;
  try {
    // The standard has this fail for such a body, and offers no other way to tell.
    copy = new Request(request, { method: "POST", mode: "no-cors" });
  } catch {
    return request.body;
  }
  return copy.blob();
}

function redirect(request: Outgoing, status: number, url: URL): Outgoing {
  const { method, headers, body } = request;
  if (status === 303 ? method !== "HEAD" : status <= 302 && method === "POST") {
    for (const name of BODY_HEADERS) headers.delete(name);
    return { method: "GET", url, headers, body: null };
  }
  if (body instanceof ReadableStream) throw new TypeError("a redirect cannot resend a stream");
  return { ...request, url };
}

/** A short body is read, since cancelling it would close its connection. */
async function discard({ body, framing }: Reply): Promise<void> {
  const isShort = typeof framing === "number" && framing <= 4096;
  await (isShort ? new Response(body).arrayBuffer() : body.cancel());
}

async function respond(reply: Reply, request: Outgoing, redirected: boolean): Promise<Response> {
  const { status, statusText, headers } = reply;
  let body: Reply["body"] | null = reply.body;
  const coding = headers.get("content-encoding")?.toLowerCase();
  if (request.method === "HEAD" || [204, 205, 304].includes(status)) {
    await discard(reply);
    body = null;
  } else if (coding === "gzip" || coding === "deflate") {
    body = body.pipeThrough(new DecompressionStream(coding));
  }
  const url = request.url.href.replace(/#.*/, "");
  return complete(new Response(body, { status, statusText, headers }), reply, url, redirected);
}

/** Adds what the constructor cannot set. */
function complete(response: Response, reply: Reply, url: string, redirected: boolean): Response {
  attestations.set(response, reply.attestation);
  const clone = response.clone.bind(response);
  // Chromium's own say only "Failed to fetch", even for an abort.
  for (const name of BODY_METHODS.filter((name) => name in response)) {
    const read: () => Promise<unknown> = response[name].bind(response);
    const rethrow = (error: unknown) => {
      throw reply.failure() ?? error;
    };
    Object.defineProperty(response, name, { value: () => read().catch(rethrow) });
  }
  return Object.defineProperties(response, {
    url: { value: url },
    redirected: { value: redirected },
    clone: { value: () => complete(clone(), reply, url, redirected) },
  });
}
