/** The example page, made outside the checkout from the packed tarball, and Chromium. */

import { execFileSync } from "node:child_process";
import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";

import { chromium } from "playwright-core";
import { type InlineConfig, build, createServer, preview } from "vite";

import { CHECKOUT, atEnd, folder } from "./enclave.js";

export const root = folder();
const npm = (cwd: string, ...args: string[]) => execFileSync("npm", [...args, "--silent"], { cwd });

for (const name of ["index.html", "main.ts", "style.css"]) {
  cpSync(join(CHECKOUT, "examples/browser", name), join(root, name));
}
const client = join(CHECKOUT, "clients/js");
const tarball = String(npm(client, "pack", "--ignore-scripts", "--pack-destination", root)).trim();
writeFileSync(join(root, "package.json"), '{"type": "module"}');
npm(root, "install", "--offline", `./${tarball}`);
if (!readFileSync(join(CHECKOUT, "examples/browser/package.json"), "utf8").includes(tarball)) {
  throw new Error(`the example does not depend on ${tarball}`);
}

// A page with nothing but the package, for tests that call it themselves.
const script = 'import * as vestibule from "vestibule"; window.vestibule = vestibule;';
writeFileSync(join(root, "bare.html"), `<script type="module">${script}</script>`);

const address = { host: "127.0.0.1", port: 0 };
const input = ["index.html", "bare.html"].map((name) => join(root, name));
const config: InlineConfig = { root, logLevel: "error", server: address, preview: address };

/** Serves the page as Vite builds it, or as its development server has it. Gives its origin. */
export async function serve(how: "built" | "development"): Promise<string> {
  if (how === "built") await build({ ...config, build: { rolldownOptions: { input } } });
  const server =
    how === "built" ? await preview(config) : await (await createServer(config)).listen();
  atEnd(() => server.close());
  return new URL(server.resolvedUrls!.local[0]!).origin;
}

const executablePath = String(execFileSync("which", ["chromium"])).trim();
// No authority has certified the outer TLS of a relay, or of a simulated enclave.
const args = ["--ignore-certificate-errors"];
export const browser = await chromium.launch({ executablePath, args });
atEnd(() => browser.close());
