import init from "../generated/glue.js";
import packed from "../generated/wasm.js";

let loading: Promise<unknown> | undefined;

/** Loads the WebAssembly, once. `connect` and `verify` do so too; call it to have that done early. */
export async function load(): Promise<void> {
  await (loading ??= unpack().then((bytes) => init({ module_or_path: bytes })));
}

async function unpack(): Promise<ArrayBuffer> {
  const gzipped = new Blob([Uint8Array.from(atob(packed), (byte) => byte.charCodeAt(0))]);
  return new Response(gzipped.stream().pipeThrough(new DecompressionStream("gzip"))).arrayBuffer();
}
