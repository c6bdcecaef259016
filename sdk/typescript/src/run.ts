import type { Reply } from "./api.js";
import type { Claim } from "./claim.js";
import { Declined, NotNow } from "./errors.js";
import type { Effect } from "./policy.js";
import { declineJson, declineOf, type Stored, toJson } from "./result.js";
import { now, within } from "./time.js";

/** What a step's work or look-up is told. */
export interface Step {
  /** The same on every beginning of this step. Give it to your provider, as a reference or an idempotency key. */
  readonly id: string;
  /** That of the run that began the step. */
  readonly fence: number;
  /** It is aborted when the step's time is over, or its run has lost the flow. Pass it to fetch. */
  readonly signal: AbortSignal;
}

/** Times are in seconds. With neither lookup nor rerun, a step in doubt needs an operator. */
export interface StepOptions<T> {
  /** Finds out whether the step took effect. It returns the step's result, throws its decline, or returns undefined or null for none. */
  lookup?: (step: Step) => T | null | undefined | Promise<T | null | undefined>;
  /** Promises that the provider acts on no request later than this. "Not found" is believed only afterwards. */
  within?: number;
  /** Lets a step in doubt run again for this long. It is only for a provider that deduplicates by the step's id for longer. */
  rerun?: number;
}

/** One run of a flow's function. Await each step before the next. */
export interface Run {
  readonly id: string;
  readonly key: string;
  /** It is undefined in a first run that has left the tenant to the bearer token. */
  readonly tenant: string | undefined;
  /**
   * Runs work once in the life of the flow, and returns its result in every run. name must not change while a flow is unfinished.
   * work returns, or throws Declined or NotNow. Any other error leaves the step in doubt.
   * step throws that decline, or FlowStopped, after which the run can begin nothing and can't finish.
   */
  step<T>(name: string, work: (step: Step) => T | Promise<T>, options?: StepOptions<T>): Promise<Stored<T>>;
  /** Is step for work whose only effects are in one transaction. Its result commits with them, and any error rolls back. */
  txStep<T, Tx>(name: string, database: Database<Tx>, work: (tx: Tx) => T | Promise<T>): Promise<Stored<T>>;
}

export interface StepVerdict {
  outcome: Effect;
  /** The result's JSON. */
  json?: string;
  declined?: boolean;
  fenced?: boolean;
  /** Why there is no result. */
  cause?: unknown;
}

/** The Effects of "idem/pg". */
export interface Database<Tx> {
  /** Runs work, which returns JSON, and commits that with its changes. */
  runStep(step: Step, work: (tx: Tx) => Promise<string>): Promise<StepVerdict>;
  /** Returns the step's result, or else keeps its transaction from ever committing. */
  fenceStep(step: Step): Promise<StepVerdict>;
}

/** Says why a run goes no further. Let it pass: a later run goes on from there. */
export class FlowStopped extends Error {
  override readonly name = "FlowStopped";
}

/** A step with its types erased. */
interface Action extends Pick<StepOptions<unknown>, "within" | "rerun"> {
  name: string;
  work: (step: Step) => Promise<StepVerdict>;
  look: ((step: Step) => Promise<StepVerdict>) | undefined;
}

/** The key API's answer about a step. */
interface Beginning {
  step_id?: string;
  max_execution_seconds?: number;
  result?: unknown;
  declined?: boolean;
  fence?: number;
  ticket?: string;
}

const maxResult = 64 << 10;
const lookTimeout = 30;

const declinedBy = (error: Declined): StepVerdict => ({ outcome: "executed", json: declineJson(error), declined: true });

/** Takes a run through its steps. */
export class Steps {
  readonly #claim: Claim;
  readonly #names = new Set<string>();
  #running: { name: string; ended: Promise<unknown> } | undefined;
  #stop: FlowStopped | undefined;

  constructor(claim: Claim) {
    this.#claim = claim;
  }

  /** Returns what the flow's function is given. */
  open(key: string, tenant: string | undefined): Run {
    return {
      id: this.#claim.id,
      key,
      tenant,
      step: (name, work, { lookup, within, rerun } = {}) =>
        this.#take({
          name, within, rerun,
          work: async (step) => ({ outcome: "executed", json: toJson(await work(step)) }),
          look: lookup && (async (step) => {
            const found = await lookup(step);
            if (found === undefined || found === null) return { outcome: "no_effect" };
            // These may well mean "not found", and as a result they would skip the step.
            if ((found as unknown) === false || (found as unknown) === "" || (Array.isArray(found) && found.length === 0)) {
              throw new TypeError(`a look-up returns the step's result, or undefined or null for none, and not ${toJson(found)}`);
            }
            return { outcome: "executed", json: toJson(found) };
          }),
        }),
      txStep: (name, database, work) =>
        this.#take({
          name,
          work: async (step) => {
            const verdict = await database.runStep(step, async (tx) => {
              const json = toJson(await work(tx));
              if (new Blob([json]).size > maxResult) throw new RangeError(`a step's result has at most ${maxResult} bytes`);
              return json;
            });
            return verdict.outcome === "no_effect" && verdict.cause instanceof Declined ? declinedBy(verdict.cause) : verdict;
          },
          look: (step) => database.fenceStep(step),
        }),
    };
  }

  /** Refuses all further steps, and waits for one that is under way. It returns why the flow can't finish, if it can't. */
  async close(): Promise<FlowStopped | undefined> {
    const running = this.#running;
    const stop = this.#stop ?? (running && new FlowStopped(`step "${running.name}" was not awaited`));
    this.#stop = stop ?? new FlowStopped("the run has ended");
    await running?.ended;
    return stop;
  }

  async #take<T>(action: Action): Promise<Stored<T>> {
    const { name } = action;
    if (this.#running) this.#stop ??= new FlowStopped(`step "${name}" was called while step "${this.#running.name}" had not returned`);
    if (this.#names.has(name)) this.#stop ??= new FlowStopped(`the step name "${name}" is used twice: give each use its own`);
    if (this.#stop) throw this.#stop;
    this.#names.add(name);
    const settling = this.#settle(action);
    this.#running = { name, ended: settling.catch(() => undefined) };
    let stored: Beginning;
    try {
      stored = await settling;
    } catch (error) {
      this.#stop ??= error instanceof FlowStopped ? error : new FlowStopped(`step "${name}" could not begin`, { cause: error });
      throw this.#stop;
    } finally {
      this.#running = undefined;
    }
    if (stored.declined) throw declineOf(stored.result);
    return stored.result as Stored<T>;
  }

  /** Asks idem what to do until the step has a result. It runs the work at most once, and looks at most once before that and once after. */
  async #settle(action: Action): Promise<Beginning> {
    const halt = (what: string, cause: unknown): FlowStopped => new FlowStopped(`step "${action.name}" ${what}`, { cause });
    let { look } = action;
    let cause: unknown;
    for (let ran = false; ; ) {
      const { status, body, error, sentAt } = await this.#begin(action, ran);
      const { step_id: id, ticket } = body;
      if (id === undefined) throw halt("could not begin", error);
      if (status === 200) return body;

      const runs = status === 201;
      let verdict: StepVerdict;
      if (runs && !ran) {
        // The time counts from before the beginning, so that the work is over when the waiting rule says.
        verdict = await this.#work(action, id, sentAt + (body.max_execution_seconds ?? 0) - now());
        [ran, look, cause] = [true, action.look, verdict.cause];
      } else if (look && !runs) {
        verdict = await this.#call(look, id, Number(body.fence), lookTimeout, "pending");
        look = undefined;
        const believed = !ran && (verdict.fenced === true || ticket !== undefined);
        if (verdict.outcome !== "executed" && !(verdict.outcome === "no_effect" && believed)) {
          throw halt("is in doubt", verdict.cause ?? cause);
        }
      } else {
        throw halt("is in doubt", cause);
      }

      const result: unknown = verdict.json === undefined ? undefined : JSON.parse(verdict.json);
      const { outcome, declined, fenced } = verdict;
      await this.#end(action, { outcome, result, declined, fenced, ticket }).catch((failure) => {
        throw halt("could not be recorded", failure);
      });
      if (runs && outcome === "executed") return { result, declined };
      if (runs && outcome === "no_effect") throw halt("did not run", cause);
    }
  }

  async #begin(action: Action, ran: boolean): Promise<Reply<Beginning>> {
    const { api, token } = this.#claim;
    const path = this.#path(action);
    // A beginning that was granted unheard would leave a doubt, though nothing ran. For any other, idem ignores this verdict.
    const disown = (): void => {
      if (!ran) api.tidy((options) => api.call(`${path}/finish`, { token, outcome: "no_effect" }, options));
    };
    const body = { token, max_execution_seconds: action.within, rerun_window_seconds: action.rerun, no_lookup: !action.look };
    try {
      const reply = await api.call<Beginning>(path, body);
      if (reply.repeated && reply.error?.code === "CLAIM_LOST") disown();
      return reply;
    } catch (error) {
      disown();
      throw error;
    }
  }

  async #end(action: Action, verdict: object): Promise<void> {
    const { error } = await this.#claim.api.tell(`${this.#path(action)}/finish`, { token: this.#claim.token, ...verdict });
    if (error) throw error;
  }

  #path({ name }: Action): string {
    return `/v1/claims/${this.#claim.id}/steps/${segmentOf(name)}`;
  }

  async #work(action: Action, id: string, seconds: number): Promise<StepVerdict> {
    if (seconds <= 0 || this.#claim.signal.aborted) return { outcome: "no_effect", cause: new Error("its time was over") };
    return this.#call(action.work, id, this.#claim.fence, seconds, "no_effect");
  }

  /** Calls a step's work or look-up. notNow is what NotNow means from it: a look-up that can't look has found nothing out. */
  async #call(call: Action["work"], id: string, fence: number, seconds: number, notNow: Effect): Promise<StepVerdict> {
    try {
      return await within(seconds, this.#claim.signal, (signal) => call({ id, fence, signal }));
    } catch (cause) {
      return cause instanceof Declined ? declinedBy(cause) : { outcome: cause instanceof NotNow ? notNow : "pending", cause };
    }
  }
}

/** Returns the name of a flow or a step as one segment of a path. */
export function segmentOf(name: string): string {
  // fetch would resolve a dot segment, even an escaped one, and so make another call.
  if (typeof name !== "string" || /^\.{0,2}$/.test(name)) throw new TypeError('a flow or a step needs a name, other than "." and ".."');
  return encodeURIComponent(name);
}
