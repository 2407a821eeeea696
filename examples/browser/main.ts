import { type Attestation, Refusal, attestationOf, connect, load, verify } from "vestibule";

/** A reply may be endless. */
const MAX_SHOWN = 1 << 20;

const byId = (id: string) => document.getElementById(id) as HTMLInputElement;
const policy = () => ({ policy: byId("policy").value, allowSimulated: byId("simulated").checked });

/** Everything from a server or a document enters the page through this, or `append`, as text. */
function element(tag: string, ...children: (string | Node)[]): HTMLElement {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function show(box: HTMLElement, tone: string, title: string, ...details: HTMLElement[]): void {
  box.className = `verdict ${tone}`;
  box.replaceChildren(element("strong", title), ...details);
}

function showAttestation(box: HTMLElement, attestation: Attestation): void {
  const { assurance, awsRoot, rootSha256, timestamp, moduleId, pcrs, warnings } = attestation;
  const used = Object.entries(pcrs).filter(([index, hex]) => +index < 3 || /[^0]/.test(hex));
  const rows = [
    ["Time", timestamp.toISOString()],
    ["Root", `${awsRoot ? "AWS's" : "Not AWS's"}, ${rootSha256}`],
    ["Module", moduleId],
    ...used.map(([index, hex]) => [`PCR${index}`, hex]),
  ];
  const proved =
    assurance === "connection"
      ? "this connection ends in an enclave that the policy accepts"
      : "an enclave that the policy accepts once made this document";
  show(
    box,
    warnings.length > 0 ? "limited" : "verified",
    awsRoot ? `Verified: ${proved}` : "SIMULATED: the policy matches, but this is no real enclave",
    ...warnings.map((warning) => element("p", `Warning: ${warning}`)),
    element("dl", ...rows.flatMap(([name, value]) => [element("dt", name), element("dd", value)])),
  );
}

function showFailure(box: HTMLElement, error: unknown): void {
  show(box, "failed", "Not verified", element("p", (error as Error).message));
}

async function send(box: HTMLElement, signal: AbortSignal): Promise<void> {
  const [url, body, reply] = [byId("url").value, byId("body").value, byId("reply")];
  const websocket = byId("websocket").value || undefined;
  const client = await connect(url, { ...policy(), websocket, signal });
  showAttestation(box, client.attestation);
  try {
    const response = await client.fetch(url, body ? { method: "POST", body, signal } : { signal });
    showAttestation(box, attestationOf(response)!);
    reply.append(`${response.status} ${response.statusText}\n\n`);
    const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
    for (let shown = 0, next; (next = await reader?.read()) && !next.done;) {
      if ((shown += next.value.length) > MAX_SHOWN) throw new Error("it is too long to show");
      reply.append(next.value);
    }
  } catch (error) {
    if (error instanceof Refusal || signal.aborted) throw error;
    reply.append(`\n[The reply is incomplete: ${(error as Error).message}]`);
  } finally {
    client.close();
  }
}

async function check(box: HTMLElement, signal: AbortSignal): Promise<void> {
  const attestation = await verify(byId("document").value, { ...policy(), archived: true });
  if (!signal.aborted) showAttestation(box, attestation);
}

for (const [id, work] of Object.entries({ request: send, check })) {
  const [form, box] = [byId(id), byId(`${id}-verdict`)];
  let running = new AbortController();
  const clear = () => {
    running.abort();
    for (const output of form.querySelectorAll(".verdict, pre")) output.replaceChildren();
  };
  // A verdict must not stay beside other inputs than those that it is for.
  for (const input of [form, byId("policy"), byId("simulated")]) {
    input.addEventListener("input", clear);
  }
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    clear();
    const { signal } = (running = new AbortController());
    show(box, "waiting", "Checking…");
    work(box, signal).catch((error) => signal.aborted || showFailure(box, error));
  });
}

void load();
