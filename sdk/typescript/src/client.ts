// The caller's side. It runs in browsers too.
import { membersOf } from "./bytes.js";
import { errorIn, outcomeUnknown } from "./errors.js";
import { retryable, type Standing, standingOf } from "./outcome.js";
import { cleanPath, destination, keyHeaders, sameQuery } from "./scope.js";
import { backoff, now, sleep, within } from "./time.js";

export { type Code, IdemError } from "./errors.js";
export { deriveKey, newKey, openStoredKey, type StoredKey } from "./keys.js";
export { type Outcome, outcomeOf, type Standing, type State } from "./outcome.js";

/** The options of fetch, and these. Times are in seconds. */
export interface SendOptions extends RequestInit {
  /** The payment's key, unless it is in the headers. */
  key?: string;
  /** The header that has the key, if that is not Idempotency-Key. */
  keyHeader?: string;
  /** No try starts after this long (180). */
  maxElapsed?: number;
  /** Abandons a try that hangs (75). Keep it above the server's max execution. */
  tryTimeout?: number;
  /** The pause between tries grows from minDelay (0.25) to maxDelay (10). It is never shorter than Retry-After. */
  minDelay?: number;
  maxDelay?: number;
}

const maxRedirects = 10;

/**
 * Is fetch, by default with POST, that resends the same key and bytes after a lost response or an
 * error that invites a retry. Use it only towards a server that honours the key.
 *
 * It never makes a key: one made here would die with the call, and your own retry would be a second
 * payment. When time runs out it returns the last answer, or throws OUTCOME_UNKNOWN if there was none.
 */
export async function send(url: string | URL, options: SendOptions): Promise<Response> {
  const { maxElapsed = 180, tryTimeout = 75, minDelay = 0.25, maxDelay = 10 } = options;
  const giveUp = now() + maxElapsed;
  const payment = describe(url, options, options.keyHeader);
  // The body is encoded once, since a form gets a new boundary each time and a stream can't be read again.
  const body = options.body === undefined || options.body === null ? undefined : await payment.arrayBuffer();
  const init = { ...options, method: payment.method, headers: payment.headers, body };
  const signal = options.signal ?? undefined;
  for (let tries = 1; ; tries++) {
    let delay = backoff(tries, minDelay, maxDelay);
    try {
      const response = await within(tryTimeout, signal, (bounded) => sendOnce(new URL(payment.url), { ...init, signal: bounded }));
      delay = Math.max(delay, retryAfter(response.headers));
      if (!retryable(response) || now() + delay > giveUp) return response;
    } catch (error) {
      if (isUntrusted(error) || now() + delay > giveUp) throw outcomeUnknown(undefined, error);
    }
    await sleep(delay, signal);
    if (signal?.aborted) throw outcomeUnknown(undefined, signal.reason);
  }
}

function describe(url: string | URL, options: SendOptions, keyHeader: string | undefined): Request {
  const request = new Request(url, { ...options, method: options.method?.toUpperCase() ?? "POST" });
  const { key } = options;
  if (key !== undefined) {
    // A key that is not a string, such as a promise, would be the same text for every payment.
    if (typeof key !== "string") throw new TypeError("the key must be a string: await deriveKey, and take a stored key's .key");
    request.headers.set(keyHeader ?? "Idempotency-Key", key);
  }
  if (!(keyHeader ? [keyHeader] : keyHeaders).some((name) => request.headers.get(name))) {
    throw new TypeError("the request needs an idempotency key: see deriveKey and openStoredKey");
  }
  return request;
}

/** Sends one try, and reads its response so that a break in it is an error. */
async function sendOnce(url: URL, init: RequestInit): Promise<Response> {
  const headers = new Headers(init.headers);
  for (let redirects = 0; ; redirects++) {
    const response = await fetch(url, { ...init, headers, redirect: "manual" });
    if (response.status === 0) return response; // A browser shows nothing of a redirect.
    const body = await response.arrayBuffer();
    const to = destination(url, response.headers.get("Location"));
    if (!to || !isSamePayment(response.status, url, to) || redirects === maxRedirects) {
      return new Response(body.byteLength > 0 ? body : null, response);
    }
    if (to.origin !== url.origin) for (const name of ["Authorization", "Cookie", "Proxy-Authorization"]) headers.delete(name);
    url = to;
  }
}

/** Only a 307 or 308 repeats the request, and only to the same path and query is that the same payment. */
const isSamePayment = (status: number, from: URL, to: URL): boolean =>
  (status === 307 || status === 308) &&
  sameQuery(from, to) &&
  cleanPath(from.pathname).toLowerCase() === cleanPath(to.pathname).toLowerCase();

/** No wait cures a certificate that Node refuses. */
const isUntrusted = (error: unknown): boolean =>
  /CERT|UNABLE_TO_VERIFY/.test(String((error as { cause?: { code?: unknown } } | undefined)?.cause?.code));

/** Returns the wait that a response asks for plus up to a quarter, so that callers who were refused together don't return together. */
function retryAfter(headers: Headers): number {
  const value = headers.get("Retry-After") ?? "";
  const seconds = /^\d+$/.test(value) ? Number(value) : (Date.parse(value) - Date.now()) / 1000;
  return seconds > 0 ? seconds * (1 + Math.random() / 4) : 0;
}

/** Asks where a payment's key stands, on a route with self-service. It takes the arguments of send, and needs no body. */
export const status = (url: string | URL, options: SendOptions): Promise<Standing> => ask("GET", "/_idem/status", url, options);

/** Is status, after making a free key CANCELLED for good. Only that state means that the payment never will be made. */
export const cancel = (url: string | URL, options: SendOptions): Promise<Standing> => ask("POST", "/_idem/cancel", url, options);

async function ask(method: string, path: string, url: string | URL, options: SendOptions): Promise<Standing> {
  const payment = describe(url, { ...options, body: undefined }, options.keyHeader);
  const headers = new Headers([...payment.headers].filter(([name]) => !name.startsWith("content-")));
  if (options.keyHeader) headers.set("Idempotency-Key", payment.headers.get(options.keyHeader) ?? "");
  const question = new URL(path, payment.url);
  question.searchParams.set("endpoint", `${payment.method} ${new URL(payment.url).pathname}`);
  const response = await send(question, { ...options, method, headers, body: undefined, cache: "no-store" });
  const answer = membersOf(await response.text());
  if (response.status === 200 && typeof answer.state === "string" && /^[0-9a-f]{64}$/.test(String(answer.id))) {
    return standingOf(answer as unknown as Standing);
  }
  throw errorIn(answer) ?? new Error(`the answer to ${path}, with status ${response.status}, is not idem's`);
}
