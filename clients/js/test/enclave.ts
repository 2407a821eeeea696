/** A simulated enclave that runs `service.py`, and the processes of a test. */

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

import { type ConnectOptions, connect } from "vestibule";

export const CHECKOUT = fileURLToPath(new URL("../../..", import.meta.url));

/** What `/bytes?n=8388608` sends. */
export const BULK = Uint8Array.from({ length: 8 << 20 }, (_, index) => index % 251);

const cleanUps: (() => unknown)[] = [];
after(async () => {
  for (const step of cleanUps.reverse()) await step();
});

/** The steps run after the file's last test, the latest first. */
export function atEnd(step: () => unknown): void {
  cleanUps.push(step);
}

export function folder(): string {
  const path = mkdtempSync(join(tmpdir(), "vestibule-"));
  atEnd(() => rmSync(path, { recursive: true }));
  return path;
}

/** Starts a proxy and its enclave, and gives the port of each ingress. */
export async function start(program: string, args: string[]): Promise<Map<number, number>> {
  const child = spawn(program, args, { stdio: ["ignore", "pipe", "ignore"] });
  const ended = once(child, "exit");
  atEnd(() => (child.kill(), ended));
  const ports = new Map<number, number>();
  for await (const line of createInterface(child.stdout)) {
    const [, ingress, port] = /ingress:(\d+) .*:(\d+)$/.exec(line) ?? [];
    if (port) ports.set(Number(ingress), Number(port));
    if (line === "ready") return ports;
  }
  throw new Error(`${program} ended before it was ready`);
}

export async function startEnclave(...origins: string[]) {
  const dir = folder();
  const ports = await start(join(CHECKOUT, "clients/testing/enclave.sh"), [dir, ...origins]);
  const read = (name: string) => readFileSync(join(dir, name), "utf8");
  const policy = read("policy.yaml");
  const url = (ingress = 443) => `https://localhost:${ports.get(ingress)}`;
  const options = (ingress = 443) => ({ policy, allowSimulated: true, ingress, timeout: 60_000 });
  const client = async (ingress = 443, more: Partial<ConnectOptions> = {}) => {
    const made = await connect(url(ingress), { ...options(ingress), ...more });
    atEnd(made.close);
    return made;
  };
  const { fetch } = await client();
  const events = async () => (await (await fetch("/events")).json()) as string[];
  const waitFor = (event: string) => until(event, async () => (await events()).includes(event));
  return { ports, read, policy, url, options, client, fetch, events, waitFor };
}

export async function until(what: string, holds: () => boolean | Promise<boolean>): Promise<void> {
  for (const deadline = Date.now() + 60_000; !(await holds()); await sleep(20)) {
    if (Date.now() > deadline) throw new Error(`it never happened: ${what}`);
  }
}

/** The same root, and another PCR0. */
export function withOtherPcr(policy: string): string {
  return policy.replace(/(PCR0\W+)\w+/, `$1${"ab".repeat(48)}`);
}
