import { type Answer, type HasHeaders, replayOf, responseOf, stating, toHeaders } from "./answer.js";
import type { Api } from "./api.js";
import { claim, Claim, type Grant, type Labels, type Limits, readAnswer, type Scope, statusPath } from "./claim.js";
import { type Code, outcomeUnknown, problemOf, rolledBack } from "./errors.js";
import type { Question, Verdict } from "./handler.js";
import { hasRun, type Standing } from "./outcome.js";
import { checkTenant, refusalOf } from "./refusal.js";
import { answerFrom, payloadOf, resultOf, type Stored } from "./result.js";
import { type Run, segmentOf, Steps } from "./run.js";
import { headerKey, keyLines, unprotected } from "./scope.js";

/** It has no effect outside its steps, and chooses them only by its input and their results. */
export type FlowFunction<In, Out> = (run: Run, input: In) => Promise<Out>;

export interface FlowOptions<In> extends Limits {
  /** The HTTP status of a result (200). */
  status?: number;
  labels?: (input: In) => Labels;
}

/** A flow that the key API has handed to a worker. */
export interface Resumption extends Grant, Scope {
  payload: unknown;
}

/** After these, the flow exists and has run or may have. */
const begun: Code[] = ["OUTCOME_UNKNOWN", "REQUEST_IN_FLIGHT", "PAYLOAD_MISMATCH", "RESPONSE_EXPIRED", "RESPONSE_NOT_KEPT"];

/** A series of steps that each run once, and that is finished after a crash. Make one with Idem.flow. */
export class Flow<In, Out> {
  readonly #api: Api;
  readonly #function: FlowFunction<In, Out>;
  readonly #options: FlowOptions<In>;

  constructor(api: Api, readonly name: string, run: FlowFunction<In, Out>, options: FlowOptions<In>) {
    segmentOf(name);
    if (![200, 201, 202, undefined].includes(options.status)) throw new RangeError("a flow's status is 200, 201 or 202");
    this.#api = api;
    this.#function = run;
    this.#options = options;
  }

  /**
   * Runs the flow once for a key, resumes it, or returns the result that it had. It throws Declined, which is final too, or an IdemError.
   * After OUTCOME_UNKNOWN the flow goes on by itself. After ROLLED_BACK it has begun no step, and the key is free.
   */
  async run(key: string, input: In, options: { tenant?: string } = {}): Promise<Stored<Out>> {
    return resultOf<Out>(await this.#start({ tenant: this.#api.tenantOf(options), endpoint: `flow ${this.name}`, key }, input));
  }

  /** Is run for a request with no gateway. The key is its Idempotency-Key, and tenant is the caller that you have verified. */
  async respond(request: HasHeaders, input: In, { tenant }: { tenant: string | number | undefined }): Promise<Response> {
    try {
      const scope = { tenant: checkTenant(tenant), endpoint: `flow ${this.name}`, key: headerKey(keyLines(toHeaders(request.headers))) };
      return responseOf(await this.#start(scope, input));
    } catch (error) {
      return responseOf(problemOf(refusalOf(this.#api, error)));
    }
  }

  /** Is run for a request from the gateway, on a rerun route. The key is its Idempotency-Id, so only the gateway may reach it. */
  async serve(request: HasHeaders, input: In): Promise<Response> {
    try {
      const id = toHeaders(request.headers).get("Idempotency-Id") ?? "";
      if (!/^[0-9a-f]{64}$/.test(id)) throw unprotected();
      return stating("final", await this.#start(this.#served(id), input));
    } catch (error) {
      const refusal = refusalOf(this.#api, error);
      return begun.includes(refusal.code) ? stating("unknown", problemOf(outcomeUnknown())) : stating("none", problemOf(refusal));
    }
  }

  /** Answers the gateway's question about a request that went to serve. It starts nothing. */
  async reconcile({ id }: Question): Promise<Verdict> {
    const flow = await this.#api.ask<Standing>(statusPath(this.#served(id)));
    if (hasRun(flow.state)) return { outcome: "executed", response: stating("final", await readAnswer(this.#api, flow.id)) };
    if (flow.state === "FREE") return { outcome: "no_effect", reason: "its flow has begun no step" };
    return { outcome: "pending", reason: `its flow ${flow.id} is ${flow.state}` };
  }

  /** Makes one run of a flow that a worker has taken. */
  async resume(held: Claim, flow: Resumption): Promise<void> {
    await this.#execute(held, flow, flow.payload);
  }

  #served(id: string): Scope {
    return { tenant: this.#api.tenant, endpoint: `served flow ${this.name}`, key: id };
  }

  async #start(scope: Scope, input: In): Promise<Answer> {
    const payload = payloadOf(input); // A first run gets its input as a resumed one would.
    const held = await claim(this.#api, scope, { flow: this.name, payload, labels: this.#options.labels?.(input) }, this.#options);
    return held instanceof Claim ? this.#execute(held, scope, payload) : replayOf(held);
  }

  async #execute(held: Claim, { key, tenant }: Scope, input: unknown): Promise<Answer> {
    const steps = new Steps(held);
    let answer: Answer | undefined;
    let failure: unknown;
    try {
      answer = await answerFrom(() => this.#function(steps.open(key, tenant), input as In), this.#options.status);
    } catch (error) {
      failure = error;
    }
    // A stop outweighs a result, so that a step's error that was caught and ignored skips nothing.
    const stop = await steps.close();
    if (answer && !stop) {
      const { state, stored } = await held.finish("executed", { answer });
      if (!hasRun(state)) throw outcomeUnknown(held.id);
      return stored ?? answer;
    }
    // The function's own error may hold anything, and a reason is shown to operators.
    const ending = await held.finish("pending", { reason: stop?.message ?? "the flow's function threw an error" }).catch(() => undefined);
    if (ending?.stored) return ending.stored;
    throw ending?.state === "FREE" ? rolledBack(stop ?? failure) : outcomeUnknown(held.id, stop ?? failure);
  }
}
