import { jsonAnswer, responseOf } from "./answer.js";
import { Api, type IdemOptions } from "./api.js";
import { type Attempt, type Scope, statusPath } from "./claim.js";
import { Declined, IdemError, problemOf } from "./errors.js";
import { Flow, type FlowFunction, type FlowOptions } from "./flow.js";
import type { ProtectOptions } from "./middleware.js";
import { type KeyName, once, type OnceOptions } from "./once.js";
import { type Standing, standingOf } from "./outcome.js";
import { protect, type RouteHandler } from "./protect.js";
import { declineJson, type Stored } from "./result.js";
import { checkKey } from "./scope.js";
import { type Resumable, Worker, type WorkerOptions } from "./worker.js";

export type { HasHeaders } from "./answer.js";
export type { Labels, Limits } from "./claim.js";
export { type Code, Declined, IdemError, NotNow } from "./errors.js";
export { createHandler, type HandlerOptions, type IdemEvent, type Lookup, type Question, type Verdict } from "./handler.js";
export type { Outcome, State } from "./outcome.js";
export { FlowStopped, type Run, type Step, type StepOptions } from "./run.js";
export type {
  Attempt, Flow, FlowFunction, FlowOptions, IdemOptions, KeyName, OnceOptions, ProtectOptions, RouteHandler, Standing, Stored,
  Worker, WorkerOptions,
};

/** A client of idem's key API. Make one, and share it. */
export class Idem {
  /** It is for this package's adapters. */
  readonly api: Api;
  readonly #flows = new Map<string, Resumable>();

  constructor(options: IdemOptions) {
    this.api = new Api(options);
  }

  /**
   * Runs work once for a key, and returns its JSON result to this call and to every later one. work may throw Declined, which is
   * stored too, or NotNow, which frees the key and gives ROLLED_BACK. Any other error makes a dead letter, and gives OUTCOME_UNKNOWN.
   */
  once<T>(options: OnceOptions, work: (attempt: Attempt) => T | Promise<T>): Promise<Stored<T>> {
    return once(this.api, options, work);
  }

  /** Defines a flow. A name stands for one function in the whole store. */
  flow<In, Out>(name: string, run: FlowFunction<In, Out>, options: FlowOptions<In> = {}): Flow<In, Out> {
    if (this.#flows.has(name)) throw new TypeError(`there is already a flow named "${name}"`);
    const flow = new Flow(this.api, name, run, options);
    this.#flows.set(name, flow);
    return flow;
  }

  /** Starts resuming this client's flows, also those that are defined later. It keeps the process alive until it is stopped. */
  startWorker(options: WorkerOptions = {}): Worker {
    return new Worker(this.api, this.#flows, options);
  }

  /** Wraps a route handler so that it runs once for each key, and retries get its response. */
  protect<R extends Request = Request, Rest extends unknown[] = []>(
    options: ProtectOptions<R>,
    handler: RouteHandler<R, Rest>,
  ): (request: R, ...rest: Rest) => Promise<Response> {
    return protect(this.api, options, handler);
  }

  /** Tells where a key stands. */
  async status(name: KeyName): Promise<Standing> {
    return standingOf(await this.api.ask(statusPath(this.#scopeOf(name))));
  }

  /** Is status, after making a free key CANCELLED for good. */
  async cancel(name: KeyName): Promise<Standing> {
    return standingOf(await this.api.ask("/v1/cancel", this.#scopeOf(name)));
  }

  #scopeOf(name: KeyName): Scope {
    return { tenant: this.api.tenantOf(name), endpoint: name.endpoint, key: checkKey(name.key) };
  }
}

/** Returns an IdemError or a Declined as the response that idem's callers expect. It throws any other error on. */
export function errorResponse(error: unknown): Response {
  if (error instanceof IdemError) return responseOf(problemOf(error));
  if (error instanceof Declined) return responseOf(jsonAnswer(error.status, declineJson(error)));
  throw error;
}
