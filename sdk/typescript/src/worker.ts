import type { Api } from "./api.js";
import { Claim } from "./claim.js";
import type { Resumption } from "./flow.js";
import { segmentOf } from "./run.js";
import { sleep } from "./time.js";

export interface WorkerOptions {
  /** How many flows it runs at a time (8). */
  concurrency?: number;
  /** The seconds between two looks for flows that are due (1). */
  interval?: number;
}

export interface Resumable {
  readonly name: string;
  resume(held: Claim, flow: Resumption): Promise<void>;
}

/** Resumes flows that have lost their run. Start one with Idem.startWorker. */
export class Worker {
  readonly #api: Api;
  readonly #stopping = new AbortController();
  readonly #runs = new Set<Promise<void>>();
  /** A call that got no answer may have taken a flow, which only the same token finds again. */
  readonly #tokens = new Map<string, string>();
  readonly #polling: Promise<void>;
  #failing = false;

  constructor(api: Api, flows: ReadonlyMap<string, Resumable>, { concurrency = 8, interval = 1 }: WorkerOptions) {
    if (!(concurrency >= 1 && interval > 0)) throw new RangeError("a worker needs a concurrency from 1, and an interval above 0");
    this.#api = api;
    this.#polling = this.#poll(flows, concurrency, interval);
  }

  /** Takes no more flows, and waits for those that it runs. */
  async stop(): Promise<void> {
    this.#stopping.abort();
    await this.#polling;
    await Promise.all(this.#runs);
  }

  async #poll(flows: ReadonlyMap<string, Resumable>, concurrency: number, interval: number): Promise<void> {
    const { signal } = this.#stopping;
    while (!signal.aborted) {
      let idle = true;
      for (const flow of flows.values()) {
        while (this.#runs.size >= concurrency) await Promise.race(this.#runs);
        if (!signal.aborted && (await this.#take(flow))) idle = false;
      }
      if (idle) await sleep(interval, signal);
    }
  }

  /** Starts a run of a flow that is due, and tells whether there was one. */
  async #take(flow: Resumable): Promise<boolean> {
    const api = this.#api;
    const token = this.#tokens.get(flow.name) ?? crypto.randomUUID();
    this.#tokens.set(flow.name, token);
    try {
      const path = `/v1/flows/${segmentOf(flow.name)}/resume`;
      const { status, body, error, sentAt } = await api.call<Resumption>(path, { token, ttl_seconds: api.ttl }, { patience: 0 });
      if (error) throw error;
      this.#tokens.delete(flow.name);
      this.#failing = false;
      if (status !== 201) return false;
      const run: Promise<void> = flow
        .resume(new Claim(api, token, body, sentAt), body)
        .catch((failure) => api.report(failure))
        .finally(() => this.#runs.delete(run));
      this.#runs.add(run);
      return true;
    } catch (error) {
      if (!this.#failing) api.report(error); // An outage is reported once.
      this.#failing = true;
      return false;
    }
  }
}
