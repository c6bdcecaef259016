import type { Answer } from "./answer.js";

/** What an attempt did: it has a final response, it surely did nothing, or nobody can tell yet. */
export type Effect = "executed" | "no_effect" | "pending";

/** These are about credentials, routing or load. They come from in front of the payment, and the same request may pass later. */
const turnedAway = [401, 403, 404, 405, 407, 421, 423, 425, 429];

const declared = new Map<string, Effect>([["final", "executed"], ["none", "no_effect"]]);

/** Returns what an answer does to its key. respells tells that its Location only corrects the request's own URL. */
export function judge({ status, headers }: Pick<Answer, "status" | "headers">, respells = false): Effect {
  const stated = headers.get("Idempotency-Effect");
  if (stated !== null) return declared.get([...new Set(stated.toLowerCase().match(/[^,\s]+/g))].join()) ?? "pending";
  if (status === 408 || status >= 500) return "pending";
  if (turnedAway.includes(status) || (status >= 400 && asksForRetry(headers))) return "no_effect";
  return respells && [301, 307, 308].includes(status) ? "no_effect" : "executed";
}

export function asksForRetry(headers: Headers): boolean {
  const isTrue = (name: string): boolean => headers.get(name)?.toLowerCase() === "true";
  return Boolean(headers.get("Retry-After")) || isTrue("Stripe-Should-Retry") || isTrue("Transient-Error");
}
