// A client of idem's key API that needs only fetch and Web Crypto.
import { env } from "./env";

const ttlSeconds = Number(env("CLAIM_TTL_SECONDS", "10"));
const triesPerCall = 3;

export interface Claim {
  tenant: string;
  endpoint: string;
  key: string;
  payload: unknown;
  /** At least the platform's time limit for the function. */
  max_execution_seconds: number;
}

/** The work's response. If it is final, every retry gets it. */
export interface Answer {
  status: number;
  headers: Record<string, string[]>;
  body: string;
}

/** Runs work once per claim's key. work gets the record's id, to label its effects with. */
export async function once(claim: Claim, work: (id: string) => Promise<Answer>): Promise<Response> {
  const token = crypto.randomUUID();
  const claimed = await call("/v1/claims", { ...claim, token, ttl_seconds: ttlSeconds });
  if (claimed.status === 200) return respond((await claimed.json()) as Answer, true);
  if (claimed.status !== 201) return claimed; // idem's error tells the caller what to do

  const { id } = (await claimed.json()) as { id: string };
  const heartbeats = setInterval(() => {
    call(`/v1/claims/${id}/heartbeat`, { token }).catch(console.error);
  }, (ttlSeconds * 1000) / 3);
  try {
    const answer = await work(id);
    // If this is lost the claim becomes a dead letter, and the answer is still true.
    await call(`/v1/claims/${id}/finish`, { token, outcome: outcomeOf(answer), ...answer }).catch(console.error);
    return respond(answer, false);
  } catch (err) {
    // The work may have had an effect before it threw, so this is not "no_effect".
    await call(`/v1/claims/${id}/finish`, { token, outcome: "pending" }).catch(console.error);
    throw err;
  } finally {
    clearInterval(heartbeats);
  }
}

/** These are about credentials, routing or load. The same request may pass later. */
const turnedAway = [401, 403, 404, 405, 407, 421, 423, 425, 429];

/** Judges an answer as idem's gateway would. So work must give these refusals only before any effect. */
function outcomeOf({ status, headers }: Answer): "executed" | "no_effect" | "pending" {
  if (status === 408 || status >= 500) return "pending";
  const header = toHeaders(headers);
  const isTrue = (name: string) => header.get(name)?.toLowerCase() === "true";
  const asksForRetry = Boolean(header.get("Retry-After")) || isTrue("Stripe-Should-Retry") || isTrue("Transient-Error");
  return turnedAway.includes(status) || (status >= 400 && asksForRetry) ? "no_effect" : "executed";
}

/** Every call is safe to repeat with the same token. */
async function call(path: string, body: object): Promise<Response> {
  const url = env("KEY_API_URL", "http://127.0.0.1:8082") + path;
  const headers = { Authorization: `Bearer ${env("KEY_API_TOKEN")}`, "Content-Type": "application/json" };
  for (let tries = 1; ; tries++) {
    try {
      const response = await fetch(url, { method: "POST", headers, body: JSON.stringify(body) });
      if (response.status !== 503 || tries === triesPerCall) return response;
      await response.body?.cancel();
    } catch (err) {
      if (tries === triesPerCall) throw err;
    }
    await new Promise((resolve) => setTimeout(resolve, 200 * tries));
  }
}

function respond(answer: Answer, replayed: boolean): Response {
  const headers = toHeaders(answer.headers);
  if (replayed) headers.set("Idempotent-Replayed", "true");
  return new Response(answer.body || null, { status: answer.status, headers });
}

function toHeaders(lines: Answer["headers"] = {}): Headers {
  const headers = new Headers();
  for (const [name, values] of Object.entries(lines)) {
    for (const value of values) headers.append(name, value);
  }
  return headers;
}

/** Checks the Standard Webhooks signature on a question from idem's reconciler. */
export async function signed(headers: Headers, body: string): Promise<boolean> {
  const bytes = (base64: string) => Uint8Array.from(atob(base64), (c) => c.charCodeAt(0));
  const timestamp = Number(headers.get("webhook-timestamp"));
  const signature = /^v1,([A-Za-z0-9+/]{43}=)$/.exec(headers.get("webhook-signature") ?? "")?.[1];
  if (signature === undefined || !(Math.abs(Date.now() / 1000 - timestamp) < 300)) return false;
  const secret = bytes(env("RECONCILE_SECRET").replace(/^whsec_/, ""));
  const key = await crypto.subtle.importKey("raw", secret, { name: "HMAC", hash: "SHA-256" }, false, ["verify"]);
  const message = new TextEncoder().encode(`${headers.get("webhook-id")}.${timestamp}.${body}`);
  return crypto.subtle.verify("HMAC", key, bytes(signature), message);
}
