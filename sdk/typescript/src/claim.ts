import { type Answer, fromWire, maxKept, toWire, type WireAnswer } from "./answer.js";
import type { Api, Reply } from "./api.js";
import { type IdemError, notKept, outcomeUnknown, unavailable } from "./errors.js";
import { hasRun, type Standing, type State } from "./outcome.js";
import type { Effect } from "./policy.js";
import { checkKey } from "./scope.js";
import { now, sleep } from "./time.js";

export type Labels = Record<string, string | number>;

/** Times are in seconds, and their defaults are the server's. */
export interface Limits {
  /** The longest that your work can run. Nothing stops it, so give at least your platform's time limit. */
  maxExecution?: number;
  /** How long a duplicate waits for a running attempt. */
  wait?: number;
}

export interface Scope {
  tenant: string | undefined;
  endpoint: string;
  key: string;
}

/** What a claim says besides its scope. */
interface Content {
  payload?: unknown;
  http?: object;
  flow?: string;
  labels?: Labels;
}

export interface Grant {
  id: string;
  fence: number;
  fingerprint?: string;
}

/** What your work is told about its attempt. */
export interface Attempt {
  /** The same for every attempt with this key. Give it to your provider, as a reference or an idempotency key. */
  readonly id: string;
  /** It is higher for each later attempt. */
  readonly fence: number;
  /** It is aborted when the claim is lost. Stop if you safely can. */
  readonly signal: AbortSignal;
}

/** How a finish has left its key. */
export interface Ending {
  state: State;
  /** The key's answer, if someone else's verdict may have come first. */
  stored?: Answer;
}

export const statusPath = ({ tenant = "", endpoint, key }: Scope): string => `/v1/status?${new URLSearchParams({ tenant, endpoint, key })}`;

/** Returns the stored response of a key that has run. */
export async function readAnswer(api: Api, id: string): Promise<Answer> {
  const record = await api.ask<WireAnswer>(`/v1/keys/${id}`);
  const answer = fromWire(record);
  if (!answer) throw notKept(id, record.status);
  return answer;
}

/** Returns a claim to work under, or the answer that the key already has. After an error, do no work. */
export async function claim(api: Api, scope: Scope, content: Content, { maxExecution, wait }: Limits): Promise<Claim | Answer> {
  checkKey(scope.key);
  const token = crypto.randomUUID();
  const body = { ...scope, ...content, token, ttl_seconds: api.ttl, wait_seconds: wait, max_execution_seconds: maxExecution };
  let reply: Reply<Grant & WireAnswer>;
  try {
    reply = await api.call("/v1/claims", body, { timeout: (wait ?? 30) + 10 });
  } catch (error) {
    disown(api, scope, token);
    throw error;
  }
  if (reply.error) {
    if (reply.repeated) disown(api, scope, token);
    throw reply.error;
  }
  if (reply.status !== 201) {
    const answer = fromWire(reply.body);
    if (!answer) throw notKept(reply.body.id, reply.body.status);
    return answer;
  }
  const granted = new Claim(api, token, reply.body, reply.sentAt);
  await granted.confirm();
  return granted;
}

/** Gives back a claim that may have been granted unheard. It would otherwise become a dead letter, though nothing ran. */
function disown(api: Api, scope: Scope, token: string): void {
  api.tidy(async (options) => {
    const { body } = await api.call<Standing>(statusPath(scope), undefined, options);
    if (body.state !== "PROCESSING" && body.state !== "IN_DOUBT") return;
    // Another attempt's record refuses this token.
    await api.call(`/v1/claims/${body.id}/finish`, { token, outcome: "no_effect", reason: "its claim was never heard of" }, options);
  });
}

/** A key that this process holds. It sends heartbeats until finish returns. */
export class Claim {
  readonly id: string;
  readonly fence: number;
  readonly fingerprint: string | undefined;
  readonly #lost = new AbortController();
  readonly #ended = new AbortController();
  /** The claim lives for at least the TTL from this time. */
  #renewedAt: number;

  constructor(readonly api: Api, readonly token: string, grant: Grant, askedAt: number) {
    this.id = grant.id;
    this.fence = grant.fence;
    this.fingerprint = grant.fingerprint;
    this.#renewedAt = askedAt;
    void this.#beat();
  }

  get signal(): AbortSignal {
    return this.#lost.signal;
  }

  /** Throws unless the claim is fresh enough to start on. The answer that granted it may have been slow, or this process paused. */
  async confirm(): Promise<void> {
    if (now() - this.#renewedAt < Math.min(1, this.api.ttl / 3)) return;
    try {
      await this.#renew();
      if (now() - this.#renewedAt > this.api.ttl) throw new Error("the answer to a heartbeat took longer than the TTL");
    } catch (error) {
      await this.finish("no_effect", { reason: "its claim lapsed before it started" }).catch(() => undefined);
      throw unavailable(error);
    }
  }

  /** Stores a verdict. It throws OUTCOME_UNKNOWN if that can't be done in time, or another attempt has the key. */
  async finish(outcome: Effect, { answer, reason }: { answer?: Answer; reason?: string }): Promise<Ending> {
    const doubted = this.signal.aborted || now() - this.#renewedAt > this.api.ttl;
    const discard = answer !== undefined && answer.body.length > maxKept;
    const response = answer && outcome !== "no_effect" && (discard ? { status: answer.status, discard } : toWire(answer));
    try {
      const verdict = { token: this.token, outcome, reason, ...response };
      const { body, error } = await this.api.tell<Standing>(`/v1/claims/${this.id}/finish`, verdict);
      if (error) throw error;
      const overtaken = outcome !== "executed" || body.status !== answer?.status || (doubted && !discard);
      return { state: body.state, stored: hasRun(body.state) && overtaken ? await readAnswer(this.api, this.id) : undefined };
    } catch (error) {
      throw outcomeUnknown(this.id, error);
    } finally {
      this.#ended.abort();
    }
  }

  async #renew(options?: { timeout: number; patience: number }): Promise<void> {
    const { error, sentAt } = await this.api.call(`/v1/claims/${this.id}/heartbeat`, { token: this.token }, options);
    if (error) throw error;
    this.#renewedAt = sentAt;
  }

  async #beat(): Promise<void> {
    const period = this.api.ttl / 3;
    for (let pause = period; ; ) {
      await sleep(pause, this.#ended.signal);
      if (this.#ended.signal.aborted) return;
      try {
        await this.#renew({ timeout: period, patience: 0 });
        pause = this.#renewedAt + period - now();
      } catch (error) {
        if (this.#ended.signal.aborted) return;
        const refused = (error as IdemError).code === "CLAIM_LOST";
        if (refused || now() - this.#renewedAt > this.api.ttl) this.#lost.abort(error);
        if (refused) return;
        pause = period / 4;
      }
    }
  }
}
