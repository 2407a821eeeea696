/** A document was not accepted. Nothing but the nonce was sent to its server. */
export class Refusal extends Error {
  override name = "Refusal";
  /** The rule's short and stable name, such as `pcr`. */
  readonly rule: string;
  /** The values in the message, such as `expected` and `actual`. Bytes are in hex. */
  readonly evidence: Readonly<Record<string, string | number | null>>;

  constructor(message: string, rule: string, evidence: Refusal["evidence"]) {
    super(`refused (${rule}): ${message}`);
    this.rule = rule;
    this.evidence = evidence;
  }
}

type Failure = { message: string } & (Pick<Refusal, "rule" | "evidence"> | { rule?: undefined });

/** Calls into the WebAssembly. Any failure but a refusal is a `TypeError`, as it is for `fetch`. */
export function native<T>(call: () => T): T {
  let failure;
  try {
    return call();
  } catch (thrown) {
    if (typeof thrown !== "string") throw thrown;
    failure = JSON.parse(thrown) as Failure;
  }
  if (failure.rule === undefined) throw new TypeError(failure.message);
  throw new Refusal(failure.message, failure.rule, failure.evidence);
}
