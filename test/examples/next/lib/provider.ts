import { env } from "./env";

export interface Charge {
  id: string;
  amount: number;
  reference: string;
}

export function createCharge(amount: number, reference: string): Promise<Charge> {
  return call("/charges", { method: "POST", body: JSON.stringify({ amount, reference }) });
}

export function findCharges(reference: string): Promise<Charge[]> {
  return call(`/charges?reference=${encodeURIComponent(reference)}`, { cache: "no-store" });
}

/** The route and the reconciler share this, so that both give the same answer. */
export function created(charge: Charge): Response {
  return new Response(JSON.stringify(charge), { status: 201, headers: { "Content-Type": "application/json" } });
}

async function call<T>(path: string, init: RequestInit): Promise<T> {
  const response = await fetch(env("PROVIDER_URL", "http://127.0.0.1:4000") + path, init);
  if (!response.ok) throw new Error(`the provider answered ${response.status}`);
  return (await response.json()) as T;
}
