import { Verifier } from "../generated/glue.js";
import { type Attestation, fromReport } from "./attestation.js";
import { native } from "./errors.js";
import { load } from "./wasm.js";

/** Which enclaves to accept. */
export interface PolicyOptions {
  /** The text of a policy, or of a build's measurements. With several, any of them will do. */
  policy: string | readonly string[];
  /** Accepts a policy with a root of its own. A document then proves nothing. */
  allowSimulated?: boolean;
  /** Accepts an enclave in debug mode, whose code is unmeasured. */
  allowDebug?: boolean;
  /** How old a live document may be, in milliseconds. The default is five minutes. */
  maxAge?: number;
}

export interface VerifyOptions extends PolicyOptions {
  /** What the document must hold. */
  nonce?: Uint8Array;
  /** Checks it at its own time, which proves no freshness. */
  archived?: boolean;
}

/**
 * Checks a document that is raw, hex, base64 or inside JSON, and throws `Refusal` if it fails.
 * Even if it passes, anyone could have relayed it.
 */
export async function verify(
  document: Uint8Array | string,
  options: VerifyOptions,
): Promise<Attestation> {
  const bytes = typeof document === "string" ? new TextEncoder().encode(document) : document;
  const { nonce, archived } = options;
  // The glue would turn anything else into other bytes.
  if (!isBytes(bytes) || !(nonce === undefined || isBytes(nonce))) {
    throw new TypeError("a document is a string or a Uint8Array, and a nonce is a Uint8Array");
  }
  const verifier = await makeVerifier(options);
  try {
    return fromReport(native(() => verifier.verify(bytes, nonce, archived === true, Date.now())));
  } finally {
    verifier.free();
  }
}

/** Unlike `instanceof`, it knows another frame's arrays. */
function isBytes(value: unknown): boolean {
  return Object.prototype.toString.call(value) === "[object Uint8Array]";
}

/** @internal */
export async function makeVerifier(options: PolicyOptions): Promise<Verifier> {
  const { policy, allowSimulated, allowDebug, maxAge } = options;
  const policies = [policy].flat();
  if (!policies.every((text) => typeof text === "string")) {
    throw new TypeError("`policy` is the text of a policy, or a list of such texts");
  }
  if (maxAge !== undefined && !(Number.isSafeInteger(maxAge) && maxAge >= 0)) {
    throw new TypeError("`maxAge` is a whole number of milliseconds");
  }
  await load();
  return native(() => new Verifier(policies, allowSimulated === true, allowDebug === true, maxAge));
}
