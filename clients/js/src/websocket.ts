import { EMPTY, type Transport } from "./transport.js";

const PATH = "/attestation/stream";
/** The enclave takes no longer one. */
const MAX_MESSAGE = 32 * 1024;
const MAX_UNSENT = 1024 * 1024;
/** A WebSocket cannot be told to stop receiving, so past this it is closed. */
const MAX_UNREAD = 64 * 1024 * 1024;

/** Where the WebSocket of the enclave at `origin` is, unless `given` has its own host or path. */
export function websocketUrl(origin: URL, given?: string | URL): URL {
  const url = new URL(given ?? `wss://${origin.host}`);
  if (!["ws:", "wss:"].includes(url.protocol)) {
    throw new TypeError("a WebSocket's URL begins with wss:// or ws://");
  }
  if (url.pathname === "/") url.pathname = PATH;
  return url;
}

export function websocket(url: URL): Transport {
  const socket = new WebSocket(url);
  socket.binaryType = "arraybuffer";
  const unread: Uint8Array[] = [];
  let unreadLength = 0;
  let ending: "end" | TypeError | undefined;
  let hasOpened = false;
  let wakeReader = () => {};
  let wakeWriter = () => {};

  const end = (how: "end" | TypeError) => {
    ending ??= how;
    socket.close();
    wakeReader();
    wakeWriter();
  };
  socket.onopen = () => {
    hasOpened = true;
    wakeWriter();
  };
  socket.onmessage = ({ data }) => {
    if (!(data instanceof ArrayBuffer)) return end(new TypeError("a message is not binary"));
    if (data.byteLength === 0 || ending) return;
    unreadLength += data.byteLength;
    if (unreadLength > MAX_UNREAD) return end(new TypeError("over 64 MiB of a reply lay unread"));
    unread.push(new Uint8Array(data));
    wakeReader();
  };
  // A browser tells a page nothing of the cause.
  socket.onclose = () => end(hasOpened ? "end" : notOpened(url));
  socket.onerror = () => void (hasOpened || ending || end(notOpened(url)));

  return {
    async read() {
      while (unread.length === 0 && !ending) await new Promise<void>((wake) => (wakeReader = wake));
      const bytes = unread.shift() ?? EMPTY;
      if (bytes === EMPTY && ending instanceof TypeError) throw ending;
      unreadLength -= bytes.length;
      return bytes;
    },
    async write(bytes) {
      if (!hasOpened && !ending) await new Promise<void>((wake) => (wakeWriter = wake));
      // No event says that its buffer has drained.
      while (socket.bufferedAmount > MAX_UNSENT && !ending) {
        await new Promise((wake) => setTimeout(wake, 4));
      }
      if (ending) throw ending === "end" ? new TypeError("the WebSocket has closed") : ending;
      for (let start = 0; start < bytes.length; start += MAX_MESSAGE) {
        socket.send(bytes.slice(start, start + MAX_MESSAGE));
      }
    },
    setBusy() {},
    close: () => end("end"),
  };
}

function notOpened(url: URL): TypeError {
  return new TypeError(
    `cannot open the WebSocket ${url.href}: the enclave may be down, this page's origin may not ` +
      "be among its `browser_origins`, or the browser may not trust the certificate there",
  );
}
