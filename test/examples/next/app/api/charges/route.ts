import { idem } from "../../../lib/idem";
import { createCharge, created } from "../../../lib/provider";

/** The platform kills the function after this many seconds. */
export const maxDuration = 30;

// Stands in for your sessions.
const users = new Map([["Bearer sk_test_alice", "alice"]]);
const tenant = (request: Request): string | undefined => users.get(request.headers.get("Authorization") ?? "");

export const POST = idem.protect({ tenant, maxExecution: maxDuration }, async (request) => {
  const payload = (await request.json().catch(() => null)) as { amount?: unknown } | null;
  const amount = payload?.amount;
  if (typeof amount !== "number" || !Number.isSafeInteger(amount) || amount <= 0) {
    return new Response("amount must be a positive integer", { status: 400 });
  }
  return created(await createCharge(amount, request.headers.get("Idempotency-Id") as string));
});
