import { decode, membersOf, readUpTo } from "./bytes.js";
import { isCode } from "./errors.js";
import { asksForRetry, judge } from "./policy.js";

/**
 * What an answer says about the payment behind its key. "succeeded" and "failed" are final, and after
 * "failed" another try needs a new key. After "unknown" the payment may have been made: keep the key.
 */
export type Outcome = "succeeded" | "failed" | "unknown";

/** The statuses with which an API itself refuses a payment. A proxy sends the others too, so they count only in a replay. */
const declines = [400, 402, 409, 410, 422];

/** Bounds how much of an error's body is read to find its code. */
const maxProblem = 64 << 10;

/** Some versions of Node cancel a response's body when its clone is collected. */
const clones = new WeakMap<Response, Response>();

/**
 * Tells whether a response is final. One that only turns this try away, such as a 401, is "unknown",
 * since an earlier try may have run. So are a redirect and the page that it leads to.
 * Call it before you read the body, which can still be read afterwards.
 */
export async function outcomeOf(response: Response): Promise<Outcome> {
  const { status, headers } = response;
  if (response.redirected) return "unknown";
  if (isReplay(headers)) return storedOutcome(status);
  if (judge(response) !== "executed" || headers.get("Idempotency-State")) return "unknown";
  if (status < 400) return storedOutcome(status);
  return declines.includes(status) ? refusalOutcome(response) : "unknown";
}

/** Tells the API's own decline from one of idem's errors. */
async function refusalOutcome(response: Response): Promise<Outcome> {
  const clone = response.clone();
  clones.set(response, clone);
  let text: string;
  try {
    text = decode((await readUpTo(clone.body, maxProblem)) ?? new Uint8Array());
    if (/^application\/problem\+json/i.test(response.headers.get("Content-Type") ?? "")) JSON.parse(text);
  } catch {
    return "unknown"; // It broke off, and may have been one of idem's.
  }
  const { code, original_status, error } = membersOf(text);
  if (code === "RESPONSE_EXPIRED" || code === "RESPONSE_NOT_KEPT") return storedOutcome(Number(original_status));
  if (code === "KEY_CANCELLED") return "failed";
  // The type covers the codes of a server that is newer than this package.
  return isCode(code) || (error as { type?: unknown } | null | undefined)?.type === "idempotency_error" ? "unknown" : "failed";
}

/** Returns what a status means once it is its key's answer for good. */
function storedOutcome(status: number): Outcome {
  if (status >= 200 && status < 300) return "succeeded";
  return status >= 400 ? "failed" : "unknown";
}

const isReplay = (headers: Headers): boolean => headers.get("Idempotent-Replayed") === "true";

/** Tells whether the same request may later get another answer. */
export function retryable({ status, headers }: Response): boolean {
  if (status < 400 || isReplay(headers) || headers.get("Stripe-Should-Retry")?.toLowerCase() === "false") return false;
  return status >= 500 || [408, 425, 429].includes(status) || asksForRetry(headers) || headers.get("Idempotency-State") === "IN_DOUBT";
}

export type State = "FREE" | "PROCESSING" | "IN_DOUBT" | "COMPLETED" | "FAILED" | "CANCELLED";

/** Where a key stands. */
export interface Standing {
  state: State;
  id: string;
  /** That of the key's answer, once it has run. */
  status?: number;
  /** A free key's is "unknown", since its request may still be on its way. Cancel it to make sure. */
  outcome: Outcome;
}

export const hasRun = (state: State): boolean => state === "COMPLETED" || state === "FAILED";

export function standingOf({ state, id, status }: Omit<Standing, "outcome">): Standing {
  const outcome = state === "CANCELLED" ? "failed" : hasRun(state) ? storedOutcome(status ?? 0) : "unknown";
  return { state, id, status, outcome };
}
