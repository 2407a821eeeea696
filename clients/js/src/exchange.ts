/** One request and its reply, on a connection of the pool. */

import type { Attestation } from "./attestation.js";
import type { Connection } from "./connection.js";
import { BodyError, type Head, type Outgoing, readBody, readHead, writeRequest } from "./http1.js";
import type { Pool } from "./pool.js";

const IDEMPOTENT = ["GET", "HEAD", "OPTIONS", "PUT", "DELETE"];

export interface Reply extends Head {
  body: ReadableStream<Uint8Array<ArrayBuffer>>;
  attestation: Attestation;
  /** Why the body has failed, if it has. */
  failure(): unknown;
}

/** An idle connection failed before the first byte of a reply. */
class Stale extends Error {}

export async function exchange(pool: Pool, request: Outgoing, signal: AbortSignal): Promise<Reply> {
  const [connection, isReused] = await pool.take(signal);
  // The enclave may have closed it just then. It may also have acted, so few requests go again.
  const mayRepeat =
    isReused && IDEMPOTENT.includes(request.method) && !(request.body instanceof ReadableStream);
  try {
    return await exchangeOn(connection, pool, request, signal, mayRepeat);
  } catch (error) {
    if (!(error instanceof Stale)) throw error;
    return exchangeOn(await pool.connect(signal), pool, request, signal, false);
  }
}

async function exchangeOn(
  connection: Connection,
  pool: Pool,
  request: Outgoing,
  signal: AbortSignal,
  mayRepeat: boolean,
): Promise<Reply> {
  // Once this is set, the connection is closed or is another request's.
  let ending: { failure?: unknown } | undefined;
  let failBody: (reason: unknown) => void = () => {};
  const fail = (failure: unknown) => {
    if (ending) return;
    ending = { failure };
    signal.removeEventListener("abort", abort);
    connection.close(failure);
    failBody(failure);
  };
  const abort = () => fail(signal.reason);
  signal.addEventListener("abort", abort);
  if (signal.aborted) abort();

  // A server may answer before it has read the request, so a failed write is for the read to report.
  let isSent = false;
  writeRequest(connection, request).then(
    () => (isSent = true),
    (error: unknown) => void (error instanceof BodyError && fail(error)),
  );
  let head: Head;
  let hasReply = false;
  try {
    hasReply = (await connection.peek()).length > 0;
    head = await readHead(connection, request.method);
  } catch (error) {
    fail(error);
    throw mayRepeat && !hasReply && !signal.aborted ? new Stale() : error;
  }

  const pieces = readBody(connection, head.framing);
  const source: UnderlyingDefaultSource<Uint8Array<ArrayBuffer>> = {
    start: (controller) => void (failBody = (reason) => controller.error(reason)),
    async pull(controller) {
      try {
        const next = await pieces.next();
        if (!next.done) return controller.enqueue(next.value.slice());
        controller.close();
      } catch (error) {
        return fail(error);
      }
      ending = {};
      signal.removeEventListener("abort", abort);
      if (head.keepsAlive && isSent) pool.release(connection);
      else connection.close();
    },
    cancel: fail,
  };
  const size = new ByteLengthQueuingStrategy({ highWaterMark: pool.limits.readAhead });
  return {
    ...head,
    body: new ReadableStream(source, size),
    attestation: connection.attestation,
    failure: () => ending?.failure,
  };
}
