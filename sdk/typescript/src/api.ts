import { membersOf } from "./bytes.js";
import { errorIn, IdemError, unavailable } from "./errors.js";
import { backoff, now, sleep, within } from "./time.js";

/** Times are in seconds. */
export interface IdemOptions {
  /** The key API's address, as in `--api-listen`. */
  url: string | undefined;
  /** A bearer token of `--api-tokens`. */
  token: string | undefined;
  /** With a `*` token, the tenant of calls that name none. */
  tenant?: string;
  /** How long a claim lives after its process has died (30). */
  ttl?: number;
  /** How long a call that gets no answer is repeated while your caller waits (10). */
  patience?: number;
  /** Gets the errors that can't be thrown to you. The default is console.error. */
  onError?: (error: unknown) => void;
}

/** An answer of the key API. Its body has T's members only if error is not set. */
export interface Reply<T> {
  status: number;
  body: T;
  error: IdemError | undefined;
  /** When the try that got it was sent, on the clock of `now`. */
  sentAt: number;
  /** An earlier try got no answer, and may have been acted on. */
  repeated: boolean;
}

interface CallOptions {
  timeout?: number;
  patience?: number;
  /** Its pauses don't keep the process alive. */
  background?: boolean;
}

const tryTimeout = 10;

const inBackground = { patience: 600, background: true };
const maxTidying = 1000;

/** Makes calls to the key API. Every one is safe to repeat with its attempt's token. */
export class Api {
  readonly tenant: string | undefined;
  readonly ttl: number;
  readonly #url: string;
  readonly #headers: Headers;
  readonly #patience: number;
  readonly #onError: (error: unknown) => void;
  #tidying = 0;

  constructor({ url, token, tenant, ttl = 30, patience = 10, onError = console.error }: IdemOptions) {
    if (!url || !/^https?:\/\/./.test(url)) throw new TypeError("idem needs the key API's url, which starts with http:// or https://");
    if (!token || !/^[!-~]+$/.test(token.trim())) throw new TypeError("idem needs a bearer token of --api-tokens");
    if (!(ttl >= 1 && ttl <= 86400)) throw new RangeError("ttl is from 1 to 86400 seconds");
    if (!(patience >= 0)) throw new RangeError("patience is a number of seconds");
    this.#url = url.trim().replace(/\/+$/, "");
    this.#headers = new Headers({ Authorization: `Bearer ${token.trim()}`, "Content-Type": "application/json" });
    this.tenant = tenant;
    this.ttl = ttl;
    this.#patience = patience;
    this.#onError = onError;
  }

  /** Returns the tenant of a call. */
  tenantOf(call: { tenant?: string }): string | undefined {
    // To fall back from a tenant that is missing by mistake would give callers each other's results.
    if ("tenant" in call && (typeof call.tenant !== "string" || call.tenant === "")) throw new TypeError("a tenant is a string with text");
    return call.tenant ?? this.tenant;
  }

  report(error: unknown): void {
    try {
      this.#onError(error);
    } catch (failure) {
      console.error(failure); // It must not get between work and its verdict.
    }
  }

  /** POSTs a body, or GETs without one, until idem answers. It throws STORE_UNAVAILABLE once its patience is over. */
  async call<T>(path: string, body?: object, options: CallOptions = {}): Promise<Reply<T>> {
    const { timeout = tryTimeout, patience = this.#patience, background } = options;
    const init: RequestInit = { headers: this.#headers, redirect: "manual", cache: "no-store" };
    if (body) Object.assign(init, { method: "POST", body: JSON.stringify(body) });
    let giveUp: number | undefined;
    for (let tries = 1; ; tries++) {
      const sentAt = now();
      try {
        const answer = await within(timeout, undefined, (signal) => this.#try(path, { ...init, signal }));
        return { ...answer, body: answer.body as T, sentAt, repeated: tries > 1 };
      } catch (error) {
        const pause = backoff(tries, 0.05, background ? 5 : 1);
        giveUp ??= now() + patience;
        if (now() + pause > giveUp) throw error instanceof IdemError ? error : unavailable(error);
        await sleep(pause, undefined, background);
      }
    }
  }

  /** Is call, but returns the body and throws idem's refusal. */
  async ask<T>(path: string, body?: object, options?: CallOptions): Promise<T> {
    const reply = await this.call<T>(path, body, options);
    if (reply.error) throw reply.error;
    return reply.body;
  }

  /** Is call for a verdict. One that gets no answer in time is also sent on in the background, since a late one still counts. */
  async tell<T>(path: string, verdict: object): Promise<Reply<T>> {
    try {
      return await this.call<T>(path, verdict);
    } catch (error) {
      this.call(path, verdict, inBackground).catch((failure) => this.report(failure));
      throw error;
    }
  }

  /** Makes calls in the background that only spare a dead letter. In an outage every request would add some, so they are bounded. */
  tidy(calls: (options: CallOptions) => Promise<unknown>): void {
    if (this.#tidying === maxTidying) return;
    this.#tidying++;
    calls(inBackground).catch((error) => this.report(error)).finally(() => this.#tidying--);
  }

  /** Throws unless idem itself has answered, and would answer a repeat no better. */
  async #try(path: string, init: RequestInit): Promise<Pick<Reply<unknown>, "status" | "body" | "error">> {
    const response = await fetch(this.#url + path, init);
    const { status } = response;
    const body = membersOf(await response.text());
    const error = errorIn(body);
    if (error?.code === "STORE_UNAVAILABLE" || error?.code === "OVERLOADED") throw error;
    if (error ?? (status === 204 || (response.ok && typeof (body.id ?? body.step_id) === "string"))) return { status, body, error };
    throw new Error(`the answer to ${path.split("?")[0]}, with status ${status}, is not the key API's`);
  }
}
