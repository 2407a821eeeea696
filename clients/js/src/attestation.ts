/** A document that a policy has accepted. Bytes are in hex. */
export interface Attestation {
  /** Only `connection` says anything about whom you are talking to. */
  readonly assurance: "archived" | "fresh" | "connection";
  /** False if the policy has a root of its own, as a simulator's does. */
  readonly awsRoot: boolean;
  readonly rootSha256: string;
  /** What a reader might wrongly take for proved. */
  readonly warnings: readonly string[];
  readonly moduleId: string;
  readonly timestamp: Date;
  readonly debug: boolean;
  readonly pcrs: Readonly<Record<number, string>>;
  readonly nonce: string | null;
  readonly userData: string | null;
  readonly publicKey: string | null;
  /** What the enclave's app has added to its statement. */
  readonly claim: string | null;
}

interface Report extends Pick<Attestation, "assurance" | "warnings" | "debug" | "pcrs" | "nonce"> {
  aws_root: boolean;
  root_sha256: string;
  module_id: string;
  timestamp_ms: number;
  user_data: string | null;
  public_key: string | null;
  statement: { claim?: string } | null;
}

export function fromReport(text: string): Attestation {
  const report = JSON.parse(text) as Report;
  return {
    assurance: report.assurance,
    awsRoot: report.aws_root,
    rootSha256: report.root_sha256,
    warnings: report.warnings,
    moduleId: report.module_id,
    timestamp: new Date(report.timestamp_ms),
    debug: report.debug,
    pcrs: report.pcrs,
    nonce: report.nonce,
    userData: report.user_data,
    publicKey: report.public_key,
    claim: report.statement?.claim ?? null,
  };
}
