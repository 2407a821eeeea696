import { type Client, type ConnectOptions, connectWith } from "./client.js";

export * from "./common.js";

/** Attests the enclave at `url`, inside a WebSocket. It throws `Refusal` unless the policy accepts it. */
export function connect(url: string | URL, options: ConnectOptions): Promise<Client> {
  return connectWith(undefined, url, options);
}
