import { connect } from "node:net";

import { EMPTY, type Transport } from "./transport.js";

export function tcp(host: string, port: number): Transport {
  const socket = connect({ host: host.replace(/^\[|]$/g, ""), port, noDelay: true });
  // Load balancers forget a flow after 350 s.
  socket.setKeepAlive(true, 60_000);
  // Reads and writes report it.
  socket.on("error", () => {});
  const input = socket[Symbol.asyncIterator]() as AsyncIterator<Uint8Array, undefined>;
  const failure = (cause: unknown) => {
    const { message, code } = (socket.errored ?? cause) as NodeJS.ErrnoException;
    return new TypeError(`the connection to ${host}:${port} failed: ${message || code}`, { cause });
  };
  return {
    read: () =>
      input.next().then(
        (next) => next.value ?? EMPTY,
        (cause) => Promise.reject(failure(cause)),
      ),
    write: (bytes) =>
      new Promise((resolve, reject) => {
        socket.write(bytes, (cause) => (cause ? reject(failure(cause)) : resolve()));
      }),
    setBusy: (isBusy) => void (isBusy ? socket.ref() : socket.unref()),
    close: () => void socket.destroy(),
  };
}
