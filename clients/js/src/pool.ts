import type { Connection } from "./connection.js";

const MAX_IDLE = 64;
/** Less than the enclave's 75 s, and a load balancer's usual 60 s. */
const IDLE_MS = 30_000;

/** What a pool may ask of one kind of transport. */
export interface Limits {
  connections: number;
  /** How many of them may be waiting for their attestation. */
  opening: number;
  /** A body that is shorter frees its connection, even if nobody reads it. */
  readAhead: number;
}

/** One client's connections. */
export class Pool {
  readonly limits: Limits;
  readonly #attest: (signal: AbortSignal) => Promise<Connection>;
  readonly #closed = new AbortController();
  readonly #open = new Set<Connection>();
  /** The newest is last. Each has its timer. */
  readonly #idle = new Map<Connection, ReturnType<typeof setTimeout>>();

  #opening = 0;
  /** Wakes each request that waits for a connection, the oldest first. */
  readonly #waiting = new Set<() => void>();

  constructor(limits: Limits, attest: (signal: AbortSignal) => Promise<Connection>) {
    this.limits = limits;
    this.#attest = attest;
  }

  /** Gives a connection, and says whether it had been idle. At a limit, it waits for one. */
  async take(signal: AbortSignal): Promise<[Connection, boolean]> {
    for (;;) {
      signal.throwIfAborted();
      this.#closed.signal.throwIfAborted();
      const idle = [...this.#idle.keys()].pop();
      if (idle) {
        this.#forget(idle);
        idle.setBusy(true);
        return [idle, true];
      }
      const room = Math.min(this.limits.opening, this.limits.connections - this.#open.size);
      if (this.#opening < room) return [await this.connect(signal), false];
      await this.#turn(signal);
    }
  }

  /** Gives a new connection, whatever the limits. */
  async connect(signal?: AbortSignal): Promise<Connection> {
    const either = AbortSignal.any([this.#closed.signal, signal ?? []].flat());
    let connection: Connection;
    this.#opening++;
    try {
      connection = await this.#attest(either);
      this.#open.add(connection);
    } finally {
      this.#opening--;
      this.#wakeNext();
    }
    connection.closed.addEventListener("abort", () => {
      this.#open.delete(connection);
      this.#forget(connection);
      this.#wakeNext();
    });
    if (either.aborted) connection.close(either.reason);
    either.throwIfAborted();
    return connection;
  }

  /** Keeps a connection that has no request on it. */
  release(connection: Connection): void {
    if (connection.closed.aborted || this.#idle.size >= MAX_IDLE) return connection.close();
    const closeIfIdle = () => void (this.#idle.has(connection) && connection.close());
    const timer = setTimeout(closeIfIdle, IDLE_MS);
    // A browser's timer is a number.
    timer.unref?.();
    this.#idle.set(connection, timer);
    connection.setBusy(false);
    // Bytes that answer no request must never be taken for the next one's reply.
    connection.peek().then(closeIfIdle, closeIfIdle);
    this.#wakeNext();
  }

  close(): void {
    this.#closed.abort(new TypeError("the client has been closed"));
    for (const connection of this.#open) connection.close(this.#closed.signal.reason);
    for (const wake of this.#waiting) wake();
  }

  async #turn(signal: AbortSignal): Promise<void> {
    await new Promise<void>((resolve) => {
      const wake = () => {
        this.#waiting.delete(wake);
        signal.removeEventListener("abort", wake);
        resolve();
      };
      this.#waiting.add(wake);
      signal.addEventListener("abort", wake);
    });
    // The turn that it may have been given passes on.
    if (signal.aborted) this.#wakeNext();
  }

  #wakeNext(): void {
    const [wake] = this.#waiting;
    wake?.();
  }

  #forget(connection: Connection): void {
    clearTimeout(this.#idle.get(connection));
    this.#idle.delete(connection);
  }
}
