/** Documents by themselves. */

import { deepEqual, ok, rejects } from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { gzipSync } from "node:zlib";

import { Refusal, type VerifyOptions, verify } from "vestibule";

import { CHECKOUT } from "./enclave.js";

interface Case extends Omit<VerifyOptions, "nonce"> {
  document: string;
  nonce: string | null;
  verdict: Record<string, unknown>;
}

/** As the program prints it. */
async function verdict({ document, nonce, ...options }: Case): Promise<object> {
  try {
    const given = nonce === null ? undefined : Buffer.from(nonce, "hex");
    const it = await verify(Buffer.from(document, "hex"), { ...options, nonce: given });
    const { assurance, warnings, debug, pcrs } = it;
    return {
      ...{ verified: true, assurance, warnings, debug, pcrs, nonce: it.nonce },
      ...{ aws_root: it.awsRoot, root_sha256: it.rootSha256, timestamp_ms: +it.timestamp },
      ...{ module_id: it.moduleId, user_data: it.userData, public_key: it.publicKey },
    };
  } catch (error) {
    if (error instanceof TypeError) return { verified: false, rule: null };
    ok(error instanceof Refusal, error as Error);
    const evidence = Object.entries(error.evidence).filter(([name]) => name !== "now");
    const more = error.rule === "format" ? {} : { evidence: Object.fromEntries(evidence) };
    return { verified: false, rule: error.rule, ...more };
  }
}

test("every verdict is the program's", async (context) => {
  const script = join(CHECKOUT, "clients/testing/verdicts.py");
  const printed = execFileSync("python3", [script], { encoding: "utf8", maxBuffer: 1 << 26 });
  const cases = JSON.parse(printed) as Case[];
  ok(cases.some((each) => each.verdict.verified) && cases.some((each) => each.verdict.rule));
  for (const each of cases) {
    const ours = await verdict(each);
    const theirs = Object.keys(ours).map((name) => [name, each.verdict[name]]);
    deepEqual(
      ours,
      Object.fromEntries(theirs),
      `${JSON.stringify(ours)} for ${String(each.policy)}`,
    );
  }
  context.diagnostic(`${cases.length} cases`);
});

test("an argument of the wrong kind is an error, and never a looser check", async () => {
  const read = (name: string) => readFileSync(join(CHECKOUT, "attest/testdata", name));
  const document = read("plain.cbor").toString("base64");
  const options = { policy: String(read("policy.yaml")), allowSimulated: true, archived: true };
  await verify(document, options);
  for (const [wrong, problem] of [
    [{ archived: undefined }, /only a nonce/],
    [{ nonce: "00" }, /Uint8Array/],
    [{ nonce: new Uint32Array(8) }, /Uint8Array/],
    [{ allowSimulated: "false" }, /allowSimulated/],
    [{ policy: undefined }, /text of a policy/],
    [{ policy: [] }, /at least one/],
    [{ maxAge: "5m" }, /`maxAge`/],
  ] as const) {
    await rejects(verify(document, { ...options, ...(wrong as object) }), problem);
  }
});

test("the WebAssembly is as small as the guide says", (context) => {
  const { length } = gzipSync(readFileSync(join(CHECKOUT, "clients/js/generated/glue_bg.wasm")));
  context.diagnostic(`${length} bytes, gzipped`);
  ok(length <= 400_000);
});
