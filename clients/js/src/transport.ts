/** What carries a session's TLS. Nothing in it is trusted. */
export interface Transport {
  /** Gives no bytes at its end. One read at a time may wait. */
  read(): Promise<Uint8Array>;
  /** Waits while too much is unsent. */
  write(bytes: Uint8Array): Promise<void>;
  /** Says whether it should keep the process alive. */
  setBusy(isBusy: boolean): void;
  /** A read or a write that waits then ends. */
  close(): void;
}

/** Begins to connect. A failure to do so is that of the first read or write. */
export type Dial = () => Transport;

export const EMPTY: Uint8Array = new Uint8Array();
