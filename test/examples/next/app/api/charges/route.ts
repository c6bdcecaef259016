import { once } from "../../../lib/idem";
import { createCharge, created } from "../../../lib/provider";

/** The platform kills the function after this many seconds. */
export const maxDuration = 30;

// Stands in for your sessions.
const users = new Map([["Bearer sk_test_alice", "alice"]]);

export async function POST(request: Request): Promise<Response> {
  const tenant = users.get(request.headers.get("Authorization") ?? "");
  if (tenant === undefined) return new Response("sign in first", { status: 401 });

  const payload = (await request.json().catch(() => null)) as { amount?: unknown } | null;
  const amount = payload?.amount;
  if (typeof amount !== "number" || !Number.isSafeInteger(amount) || amount <= 0) {
    return new Response("amount must be a positive integer", { status: 400 });
  }

  const key = request.headers.get("Idempotency-Key") ?? "";
  return once(
    { tenant, endpoint: "POST /api/charges", key, payload, max_execution_seconds: maxDuration },
    async (id) => created(await createCharge(amount, id)),
  );
}
