// The middleware's decisions. protect.ts and express.ts adapt their frameworks to them.
import { type Answer, replayOf, withHeader } from "./answer.js";
import type { Api } from "./api.js";
import { toBase64 } from "./bytes.js";
import { claim, Claim, type Labels, type Limits } from "./claim.js";
import { Declined, IdemError, problemOf } from "./errors.js";
import { hasRun } from "./outcome.js";
import { judge } from "./policy.js";
import { checkTenant, refusalOf } from "./refusal.js";
import { checkKey, endpointOf, headerKey, missingKey, respells } from "./scope.js";

type Named = string | number | null | undefined;

export interface ProtectOptions<R> extends Limits {
  /** Names the caller, from credentials that you have verified: a replay never reaches the handler. With no name the answer is 401. */
  tenant: (request: R) => Named | Promise<Named>;
  /** Returns the key, in place of the Idempotency-Key header. */
  key?: (request: R) => Named | Promise<Named>;
  /** Lets a request pass unprotected. It must not read the body. */
  skip?: (request: R) => boolean;
  labels?: (request: R) => Labels | Promise<Labels>;
  /** Headers whose values are part of a key's scope, such as Stripe-Account. */
  scopeHeaders?: readonly string[];
  /** The name of the Effects in whose transaction the handler has all its effects. A rollback then frees the key. */
  fencedBy?: string;
}

/** The content of a request, as it was sent unless a parser has already taken it. */
export interface Content {
  body: Uint8Array;
  type: string | null;
  encoding: string | null;
}

/** A framework's request. */
export interface Incoming<R> {
  method: string;
  url: URL;
  headers: Headers;
  keyLines: string[];
  /** Returns undefined for a body over maxBody. */
  read(): Promise<Content | undefined>;
  /** Returns the request to give to one of the app's functions, after read. */
  request(): R;
}

/** As base64, a body of this size fits the key API's default limit. */
export const maxBody = 7 << 20;

/** Only idem may send these to a handler. */
export const attemptHeaders = ["idempotency-id", "idempotency-fence", "idempotency-fingerprint", "idempotency-fenced-by"];

/** Only idem may send these to a caller. */
const keyWords = ["Idempotency-Effect", "Idempotency-State", "Idempotent-Replayed", "X-Idempotent-Replay"];

/** A page of another origin needs these to tell what is final. */
export const exposed = "Retry-After, Idempotency-State, Idempotent-Replayed, X-Idempotent-Replay, Stripe-Should-Retry, Transient-Error";

export function checkOptions<R>(options: ProtectOptions<R>): void {
  if (typeof options?.tenant !== "function") throw new TypeError("protect needs a tenant function, or callers would share their keys");
}

/** POST and PATCH need a key. PUT and DELETE are protected if they have one. */
export function isProtected<R>({ method, keyLines }: Incoming<R>, { key }: ProtectOptions<R>): boolean {
  return /^(POST|PATCH)$/i.test(method) || (/^(PUT|DELETE)$/i.test(method) && (key !== undefined || keyLines.length > 0));
}

/** Returns the attempt under which the handler is to run, or the answer to send in its place. It throws the app's own errors. */
export async function admit<R>(api: Api, incoming: Incoming<R>, options: ProtectOptions<R>): Promise<Admitted | Answer> {
  const { method, url, headers } = incoming;
  try {
    if (/^application\/(grpc|connect\+)/i.test(headers.get("Content-Type") ?? "")) {
      throw new IdemError("UNSUPPORTED_PROTOCOL", "This route cannot protect gRPC, whose outcome is not in the status. Send plain HTTP.");
    }
    const content = await incoming.read();
    if (!content) throw new IdemError("REQUEST_TOO_LARGE", `A body may have ${maxBody} bytes. Send a smaller one, with the same key.`);
    const tenant = checkTenant(await options.tenant(incoming.request()));
    const key = options.key ? ownKey(await options.key(incoming.request())) : headerKey(incoming.keyLines);
    const { body, type, encoding } = content;
    const http = { query: url.search.slice(1), content_type: type ?? "", content_encoding: encoding ?? "", body_base64: toBase64(body) };
    const scope = { tenant, endpoint: endpointOf(method, url.pathname, headers, options.scopeHeaders), key };
    const held = await claim(api, scope, { http, labels: await options.labels?.(incoming.request()) }, options);
    return held instanceof Claim ? new Admitted(held, url, options) : replayOf(held);
  } catch (error) {
    if (error instanceof IdemError) return problemOf(refusalOf(api, error));
    throw error;
  }
}

function ownKey(key: Named): string {
  if (key === undefined || key === null) throw missingKey("this request's idempotency key");
  return checkKey(Number.isSafeInteger(key) ? String(key) : key); // A larger number has lost digits, and could be another's key.
}

export const brokeOff = (): IdemError => new IdemError("MALFORMED_PAYLOAD", "The body broke off. Send it again, with the same key.");

/** Tells whether an error is the handler's own answer. Those of http-errors say so with expose. */
const isForCaller = (error: unknown): boolean => error instanceof Declined || (error as { expose?: unknown }).expose === true;

/** A request whose handler may run. Call finish or abandon, once. */
export class Admitted {
  /** The headers to set for the handler. */
  readonly headers: Record<string, string>;
  readonly #claim: Claim;
  readonly #url: URL;
  readonly #hostInScope: boolean;

  constructor(held: Claim, url: URL, { scopeHeaders = [], fencedBy }: Pick<ProtectOptions<unknown>, "scopeHeaders" | "fencedBy">) {
    this.#claim = held;
    this.#url = url;
    this.#hostInScope = scopeHeaders.some((name) => name.toLowerCase() === "host");
    this.headers = {
      "idempotency-id": held.id,
      "idempotency-fence": String(held.fence),
      ...(held.fingerprint && { "idempotency-fingerprint": held.fingerprint }),
      ...(fencedBy && { "idempotency-fenced-by": fencedBy }),
      "accept-encoding": "identity", // Any retry can then be served.
    };
  }

  /** Stores what the handler's answer means, and returns the answer to send. errors are those that the handler threw on the way. */
  async finish(answer: Answer, errors: readonly unknown[] = []): Promise<Answer> {
    let outcome = judge(answer, respells(this.#url, answer.headers.get("Location"), this.#hostInScope));
    // An error may carry the status of some other service, such as a mailer's 429 or 400 that came after the charge.
    // The one would free the key, and the other would tell the caller to pay again with a new one.
    const faults = errors.filter((error) => !isForCaller(error)) as { status?: unknown; statusCode?: unknown }[];
    const threw = faults.length > 0;
    const passedOn = faults.some(({ status, statusCode }) => [status, statusCode].includes(answer.status));
    if (threw && (passedOn || outcome === "no_effect") && !answer.headers.has("Idempotency-Effect")) outcome = "pending";
    for (const name of keyWords) answer.headers.delete(name);
    try {
      const reason = outcome === "executed" ? undefined : `${threw ? "threw, and " : ""}answered ${answer.status}`;
      const { state, stored } = await this.#claim.finish(outcome, { answer, reason });
      if (stored) return replayOf(stored);
      if (hasRun(state) || answer.status >= 500) return answer;
      return withHeader(answer, "Idempotency-State", state === "FREE" ? "FREE" : "IN_DOUBT");
    } catch (error) {
      return problemOf(refusalOf(this.#claim.api, error));
    }
  }

  /** Ends an attempt that has no answer. */
  async abandon(outcome: "no_effect" | "pending", reason: string): Promise<void> {
    await this.#claim.finish(outcome, { reason }).catch((error) => this.#claim.api.report(error));
  }
}
