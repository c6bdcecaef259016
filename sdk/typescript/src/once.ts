import type { Api } from "./api.js";
import { type Attempt, claim, Claim, type Labels, type Limits } from "./claim.js";
import { NotNow, outcomeUnknown, rolledBack } from "./errors.js";
import { hasRun } from "./outcome.js";
import { answerFrom, payloadOf, resultOf, type Stored } from "./result.js";

/** Names a key. */
export interface KeyName {
  /** Names the operation. Each endpoint has its own keys. */
  endpoint: string;
  key: string;
  /** For a `*` bearer token. */
  tenant?: string;
}

export interface OnceOptions extends KeyName, Limits {
  /** The JSON that the work depends on. The same key with another payload gets PAYLOAD_MISMATCH. */
  payload: unknown;
  labels?: Labels;
}

export async function once<T>(api: Api, options: OnceOptions, work: (attempt: Attempt) => T | Promise<T>): Promise<Stored<T>> {
  const { endpoint, key, labels } = options;
  const held = await claim(api, { tenant: api.tenantOf(options), endpoint, key }, { payload: payloadOf(options.payload), labels }, options);
  if (!(held instanceof Claim)) return resultOf<T>(held);

  const { id, fence, signal } = held;
  let answer;
  try {
    answer = await answerFrom(() => work({ id, fence, signal }));
  } catch (error) {
    // The error's text may hold anything, and a reason is shown to operators.
    const ending = await held
      .finish(error instanceof NotNow ? "no_effect" : "pending", { reason: "its work threw an error" })
      .catch(() => undefined);
    if (ending?.stored) return resultOf<T>(ending.stored);
    // NotNow itself is not thrown on: outer work that has had effects would seem to say it too.
    throw ending?.state === "FREE" && error instanceof NotNow ? rolledBack(error) : outcomeUnknown(id, error);
  }
  const { state, stored } = await held.finish("executed", { answer });
  if (!hasRun(state)) throw outcomeUnknown(id);
  return resultOf<T>(stored ?? answer);
}
