import type { Opening, Session } from "../generated/glue.js";
import { type Attestation, fromReport } from "./attestation.js";
import { native } from "./errors.js";
import { type Dial, EMPTY, type Transport } from "./transport.js";

/** The WebAssembly's memory never shrinks, so it is given no more than this at once. */
const MAX_WRITE = 64 * 1024;

/** A TLS session that ends in an accepted enclave, on its transport. */
export class Connection {
  readonly attestation: Attestation;
  readonly #transport: Transport;
  readonly #session: Session;
  readonly #closed = new AbortController();
  /** The next bytes, once somebody has asked for them. */
  #input: Promise<Uint8Array> | undefined;

  private constructor(transport: Transport, session: Session) {
    this.attestation = fromReport(session.report());
    this.#transport = transport;
    this.#session = session;
  }

  /** Attests a new transport, or several if `opening` asks for that. It frees `opening`. */
  static async open(opening: Opening, dial: Dial, signal: AbortSignal): Promise<Connection> {
    let transport: Transport | undefined;
    const abort = () => transport?.close();
    signal.addEventListener("abort", abort);
    try {
      for (;;) {
        signal.throwIfAborted();
        transport = dial();
        const outcome = await shakeHands(opening, transport);
        if (typeof outcome !== "number") return new Connection(transport, outcome);
        transport.close();
        await pause(outcome, signal);
      }
    } catch (error) {
      transport?.close();
      signal.throwIfAborted();
      throw error;
    } finally {
      signal.removeEventListener("abort", abort);
      opening.free();
    }
  }

  /** It is aborted, with the reason, when the connection is closed. */
  get closed(): AbortSignal {
    return this.#closed.signal;
  }

  /** Waits for the next bytes, and leaves them for `read`. */
  peek(): Promise<Uint8Array> {
    return (this.#input ??= this.#decrypt());
  }

  /** Gives no bytes at a clean end, and throws at a cut. */
  async read(): Promise<Uint8Array> {
    const bytes = await this.peek();
    this.#input = undefined;
    return bytes;
  }

  /** Has the next read give `bytes`, which the last one gave. */
  unread(bytes: Uint8Array): void {
    if (bytes.length > 0) this.#input = Promise.resolve(bytes);
  }

  async write(bytes: Uint8Array): Promise<void> {
    for (let start = 0; start < bytes.length; start += MAX_WRITE) {
      this.closed.throwIfAborted();
      const part = bytes.subarray(start, start + MAX_WRITE);
      await this.#transport.write(native(() => this.#session.write(part)));
    }
  }

  setBusy(isBusy: boolean): void {
    this.#transport.setBusy(isBusy);
  }

  /** The enclave sees a cut, so it never takes a part of a request for the whole. */
  close(reason: unknown = new TypeError("the connection was closed")): void {
    if (this.closed.aborted) return;
    this.#closed.abort(reason);
    this.#transport.close();
    this.#session.free();
  }

  async #decrypt(): Promise<Uint8Array> {
    for (;;) {
      this.closed.throwIfAborted();
      const bytes = native(() => this.#session.read());
      if (bytes) return bytes;
      // The reason for a close says more than what that does to a read.
      const input = await this.#transport.read().catch((error: unknown) => {
        this.close(error);
        return EMPTY;
      });
      this.closed.throwIfAborted();
      this.#session.receive(input);
    }
  }
}

/** Gives the session, or the milliseconds after which to try a new transport. */
async function shakeHands(opening: Opening, transport: Transport): Promise<Session | number> {
  for (;;) {
    await transport.write(opening.output());
    const input = await transport.read();
    const outcome = native(() => opening.receive(input, Date.now())) ?? opening.reconnect_ms();
    if (outcome !== undefined) return outcome;
  }
}

/** It ends early if the signal is aborted. */
function pause(ms: number, signal: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const end = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", end);
      resolve();
    };
    const timer = setTimeout(end, signal.aborted ? 0 : ms);
    signal.addEventListener("abort", end);
  });
}
