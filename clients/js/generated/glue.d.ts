/* tslint:disable */
/* eslint-disable */

export class Client {
    free(): void;
    [Symbol.dispose](): void;
    constructor(verifier: Verifier, ingress?: number | null, cert?: string | null, key?: string | null);
    open(host: string, port: number): Opening;
}

export class Opening {
    private constructor();
    free(): void;
    [Symbol.dispose](): void;
    /**
     * Takes the bytes that the transport must send.
     */
    output(): Uint8Array;
    /**
     * Takes input, which is empty at the transport's end. Returns the session once it is attested.
     */
    receive(input: Uint8Array | number[], now_ms: number): Session | undefined;
    /**
     * If the last input asks for a new transport, how long to wait before that.
     */
    reconnect_ms(): number | undefined;
}

export class Session {
    private constructor();
    free(): void;
    [Symbol.dispose](): void;
    /**
     * Nothing asks for more input, and no bytes are a clean end.
     */
    read(): Uint8Array | undefined;
    /**
     * Takes input, which is empty at the transport's end.
     */
    receive(input: Uint8Array | number[]): void;
    /**
     * What was verified, in JSON.
     */
    report(): string;
    /**
     * Returns the bytes that the transport must send.
     */
    write(plaintext: Uint8Array | number[]): Uint8Array;
}

export class Verifier {
    free(): void;
    [Symbol.dispose](): void;
    constructor(policies: string[], allow_simulated: boolean, allow_debug: boolean, max_age_ms?: number | null);
    /**
     * Returns the report, in JSON.
     */
    verify(document: Uint8Array | number[], nonce: Uint8Array | number[] | null | undefined, archived: boolean, now_ms: number): string;
}

export type InitInput = RequestInfo | URL | Response | BufferSource | WebAssembly.Module;

export interface InitOutput {
    readonly memory: WebAssembly.Memory;
    readonly __wbg_client_free: (a: number, b: number) => void;
    readonly __wbg_opening_free: (a: number, b: number) => void;
    readonly __wbg_session_free: (a: number, b: number) => void;
    readonly __wbg_verifier_free: (a: number, b: number) => void;
    readonly client_new: (a: number, b: number, c: number, d: number, e: number, f: number) => [number, number, number];
    readonly client_open: (a: number, b: number, c: number, d: number) => [number, number, number];
    readonly opening_output: (a: number) => [number, number];
    readonly opening_receive: (a: number, b: number, c: number, d: number) => [number, number, number];
    readonly opening_reconnect_ms: (a: number) => [number, number];
    readonly session_read: (a: number) => [number, number, number, number];
    readonly session_receive: (a: number, b: number, c: number) => void;
    readonly session_report: (a: number) => [number, number];
    readonly session_write: (a: number, b: number, c: number) => [number, number, number, number];
    readonly verifier_new: (a: number, b: number, c: number, d: number, e: number, f: number) => [number, number, number];
    readonly verifier_verify: (a: number, b: number, c: number, d: number, e: number, f: number, g: number) => [number, number, number, number];
    readonly ring_core_0_17_14__bn_mul_mont: (a: number, b: number, c: number, d: number, e: number, f: number) => void;
    readonly __wbindgen_malloc: (a: number, b: number) => number;
    readonly __wbindgen_realloc: (a: number, b: number, c: number, d: number) => number;
    readonly __wbindgen_free: (a: number, b: number, c: number) => void;
    readonly __wbindgen_exn_store: (a: number) => void;
    readonly __externref_table_alloc: () => number;
    readonly __wbindgen_externrefs: WebAssembly.Table;
    readonly __externref_table_dealloc: (a: number) => void;
    readonly __externref_drop_slice: (a: number, b: number) => void;
    readonly __wbindgen_start: () => void;
}

export type SyncInitInput = BufferSource | WebAssembly.Module;

/**
 * Instantiates the given `module`, which can either be bytes or
 * a precompiled `WebAssembly.Module`.
 *
 * @param {{ module: SyncInitInput }} module - Passing `SyncInitInput` directly is deprecated.
 *
 * @returns {InitOutput}
 */
export function initSync(module: { module: SyncInitInput } | SyncInitInput): InitOutput;

/**
 * If `module_or_path` is {RequestInfo} or {URL}, makes a request and
 * for everything else, calls `WebAssembly.instantiate` directly.
 *
 * @param {{ module_or_path: InitInput | Promise<InitInput> }} module_or_path - Passing `InitInput` directly is deprecated.
 *
 * @returns {Promise<InitOutput>}
 */
export default function __wbg_init (module_or_path: { module_or_path: InitInput | Promise<InitInput> } | InitInput | Promise<InitInput>): Promise<InitOutput>;
