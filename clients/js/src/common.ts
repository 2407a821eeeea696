/** What both platforms export. */

export type { Attestation } from "./attestation.js";
export type { Client, ConnectOptions } from "./client.js";
export { Refusal } from "./errors.js";
export { attestationOf } from "./fetch.js";
export { type PolicyOptions, type VerifyOptions, verify } from "./verify.js";
export { load } from "./wasm.js";
