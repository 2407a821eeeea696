import { type Client, type ConnectOptions, connectWith } from "./client.js";
import { tcp } from "./tcp.js";

export * from "./common.js";

/** Attests the enclave at `url`, over TCP. It throws `Refusal` unless the policy accepts it. */
export function connect(url: string | URL, options: ConnectOptions): Promise<Client> {
  return connectWith(tcp, url, options);
}
