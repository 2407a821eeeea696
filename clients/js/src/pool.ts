import type { Connection } from "./connection.js";

const MAX_IDLE = 64;
/** Less than the enclave's 75 s, and a load balancer's usual 60 s. */
const IDLE_MS = 30_000;

/** One client's connections. */
export class Pool {
  readonly #attest: (signal: AbortSignal) => Promise<Connection>;
  readonly #closed = new AbortController();
  readonly #open = new Set<Connection>();
  /** The newest is last. Each has its timer. */
  readonly #idle = new Map<Connection, ReturnType<typeof setTimeout>>();

  constructor(attest: (signal: AbortSignal) => Promise<Connection>) {
    this.#attest = attest;
  }

  takeIdle(): Connection | undefined {
    const connection = [...this.#idle.keys()].pop();
    if (connection) {
      this.#forget(connection);
      connection.setBusy(true);
    }
    return connection;
  }

  async connect(signal?: AbortSignal): Promise<Connection> {
    const either = AbortSignal.any([this.#closed.signal, signal ?? []].flat());
    const connection = await this.#attest(either);
    this.#open.add(connection);
    connection.closed.addEventListener("abort", () => {
      this.#open.delete(connection);
      this.#forget(connection);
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
  }

  close(): void {
    this.#closed.abort(new TypeError("the client has been closed"));
    for (const connection of this.#open) connection.close(this.#closed.signal.reason);
  }

  #forget(connection: Connection): void {
    clearTimeout(this.#idle.get(connection));
    this.#idle.delete(connection);
  }
}
