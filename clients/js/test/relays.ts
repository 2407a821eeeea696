/** What a parent can put between a client and its enclave. */

import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { createServer as createHttpsServer } from "node:https";
import { type AddressInfo, type Server, type Socket, connect, createServer } from "node:net";
import type { Duplex } from "node:stream";
import { connect as connectTls, createServer as createTlsServer } from "node:tls";

import { WebSocket, WebSocketServer, createWebSocketStream } from "ws";

import { atEnd } from "./enclave.js";

const certify = "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout -";
const pem = execFileSync("openssl", certify.split(" "), { stdio: "pipe" });
const OWN_KEY = { key: pem, cert: pem };
const ALPNProtocols = ["vestibule/1"];
/** The answer of ingress 443 to a nonce, with no document. */
const BUSY = Uint8Array.of(1, 1, 187, 0, 0, 0, 0, 0, 0);

export interface Relay {
  port: number;
  /** All that it could read of each direction. */
  heard: { up: Buffer[]; down: Buffer[] };
}

export async function listen(server: Server): Promise<number> {
  const sockets: Socket[] = [];
  server.on("connection", (socket) => sockets.push(socket.on("error", () => {})));
  await once(server.listen(0, "127.0.0.1"), "listening");
  atEnd(() => [server.close(), sockets.map((socket) => socket.destroy())]);
  return (server.address() as AddressInfo).port;
}

function join(near: Duplex, far: Duplex, heard: Relay["heard"]): void {
  near.on("data", (bytes: Buffer) => heard.up.push(bytes)).pipe(far);
  far.on("data", (bytes: Buffer) => heard.down.push(bytes)).pipe(near);
  near.on("error", () => {}).on("close", () => far.destroy());
  far.on("error", () => near.destroy());
}

/** Passes bytes on. With `pair`, a test can come between a connection's two sockets. */
export async function passThrough(to: number, pair: (near: Socket, far: Socket) => void) {
  return listen(
    createServer((near) => {
      const far = connect(to, "127.0.0.1");
      join(near, far, { up: [], down: [] });
      pair(near, far);
    }),
  );
}

/** Ends the attested TLS with a key of its own, and relays over a session of its own. */
export async function endingTls(to: number): Promise<Relay> {
  const heard = { up: [], down: [] };
  const onward = { port: to, host: "127.0.0.1", ALPNProtocols, rejectUnauthorized: false };
  const relay = (near: Duplex) => join(near, connectTls(onward), heard);
  return { port: await listen(createTlsServer({ ...OWN_KEY, ALPNProtocols }, relay)), heard };
}

/** Tells the first `count` clients that the enclave is busy, and passes later ones through. */
export async function busyAtFirst(to: number, count: number): Promise<Relay> {
  const heard: Relay["heard"] = { up: [], down: [] };
  const busy = createTlsServer({ ...OWN_KEY, ALPNProtocols }, (near) => {
    near.on("error", () => {}).on("data", (bytes: Buffer) => heard.up.push(bytes));
    near.once("data", () => near.write(BUSY));
  });
  const relay = (near: Socket) =>
    count-- > 0
      ? busy.emit("connection", near)
      : join(near, connect(to, "127.0.0.1"), { up: [], down: [] });
  return { port: await listen(createServer(relay)), heard };
}

/**
 * Ends the outer TLS and the WebSocket, so it hears the messages unmasked. It sends them on in a
 * WebSocket of its own, or with `as: "tcp"` as bare bytes.
 */
export async function endingOuterTls(to: number, as: "websocket" | "tcp"): Promise<Relay> {
  const heard = { up: [], down: [] };
  const server = createHttpsServer(OWN_KEY);
  new WebSocketServer({ server }).on("connection", (near, { url, headers: { origin } }) => {
    const options = { origin, rejectUnauthorized: false };
    const far =
      as === "tcp"
        ? connect(to, "127.0.0.1")
        : createWebSocketStream(new WebSocket(`wss://127.0.0.1:${to}${url}`, options));
    join(createWebSocketStream(near), far, heard);
  });
  return { port: await listen(server), heard };
}
