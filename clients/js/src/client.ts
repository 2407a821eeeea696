import { Client as Sessions } from "../generated/glue.js";
import type { Attestation } from "./attestation.js";
import { Connection } from "./connection.js";
import { native } from "./errors.js";
import { attestedFetch } from "./fetch.js";
import { type Limits, Pool } from "./pool.js";
import type { Dial, Transport } from "./transport.js";
import { type PolicyOptions, makeVerifier } from "./verify.js";
import { websocket, websocketUrl } from "./websocket.js";

export interface ConnectOptions extends PolicyOptions {
  /** The `listen_port` that must answer. The default is the port or the name in the URL. */
  ingress?: number;
  /** A client's certificate, in PEM. It is shown only to a key that has been attested. */
  cert?: string;
  /** Its private key, in PEM. The default is the one in `cert`. */
  key?: string;
  /**
   * Where the WebSocket is, if not at `wss://` and the URL's host. A browser always uses one. Node
   * does only if this is given, and then needs version 22.
   */
  websocket?: string | URL;
  /** The milliseconds in which each connection must be attested. The default is 10,000. */
  timeout?: number;
  /** Aborts the first connection. */
  signal?: AbortSignal;
}

/** A client of one origin. Each of its connections is attested before it carries a request. */
export interface Client {
  /** As the platform's. A path is taken from the client's URL, and any other origin is refused. */
  readonly fetch: typeof fetch;
  /** What was verified of the first connection. */
  readonly attestation: Attestation;
  /** Closes every connection, and fails the requests on them. */
  readonly close: () => void;
}

const TCP: Limits = { connections: Infinity, opening: Infinity, readAhead: 64 * 1024 };

const WEBSOCKETS: Limits = {
  // Chromium fails any past 255, and a request that is sent again takes one more.
  connections: 100,
  // It opens them one at a time, while each one's time-out runs.
  opening: 4,
  // The page holds these bytes in any case.
  readAhead: 8 * 1024 * 1024,
};

type Tcp = (host: string, port: number) => Transport;

export async function connectWith(
  tcp: Tcp | undefined,
  url: string | URL,
  options: ConnectOptions,
): Promise<Client> {
  const base = new URL(url);
  const port = Number(base.port || 443);
  if (!options) throw new TypeError("give a policy, as in `connect(url, { policy })`");
  const { ingress, cert, key, timeout = 10_000 } = options;
  if (base.protocol !== "https:") throw new TypeError("an enclave's URL begins with https://");
  if (ingress !== undefined && !(Number.isInteger(ingress) && ingress > 0 && ingress < 65536)) {
    throw new TypeError("`ingress` is a port from 1 to 65535");
  }
  if (![cert, key].every((pem) => pem === undefined || typeof pem === "string")) {
    throw new TypeError("`cert` and `key` are texts in PEM");
  }
  if (key !== undefined && cert === undefined) throw new TypeError("`key` needs `cert`");
  if (!(typeof timeout === "number" && timeout > 0))
    throw new TypeError("`timeout` is a number of milliseconds");
  const isTcp = tcp && options.websocket === undefined;
  const dial = isTcp ? () => tcp(base.hostname, port) : websocketDial(base, options.websocket);

  // The first transport opens while the WebAssembly is compiled.
  options.signal?.throwIfAborted();
  const early = [dial()];
  try {
    const verifier = await makeVerifier(options);
    const sessions = native(() => new Sessions(verifier, ingress, cert, key));
    const pool = new Pool(isTcp ? TCP : WEBSOCKETS, (signal) => {
      const opening = native(() => sessions.open(base.hostname, port));
      const attest = (signal: AbortSignal) =>
        Connection.open(opening, () => early.pop() ?? dial(), signal);
      return within(timeout, signal, attest);
    });
    const first = await pool.connect(options.signal);
    pool.release(first);
    return {
      fetch: (input, init) => attestedFetch(pool, base, input, init),
      attestation: first.attestation,
      close: () => pool.close(),
    };
  } finally {
    early.pop()?.close();
  }
}

function websocketDial(base: URL, given?: string | URL): Dial {
  if (typeof WebSocket === "undefined") {
    throw new TypeError(
      "`websocket` needs the platform's WebSocket, which Node has from version 22",
    );
  }
  const url = websocketUrl(base, given);
  return () => websocket(url);
}

async function within(
  ms: number,
  signal: AbortSignal,
  attest: (signal: AbortSignal) => Promise<Connection>,
): Promise<Connection> {
  const late = new AbortController();
  const expire = () =>
    late.abort(new DOMException(`no document arrived within ${ms} ms`, "TimeoutError"));
  // A timer of over 2^31 ms would fire at once.
  const timer = setTimeout(expire, Math.min(ms, 2 ** 31 - 1));
  try {
    return await attest(AbortSignal.any([signal, late.signal]));
  } finally {
    clearTimeout(timer);
  }
}
