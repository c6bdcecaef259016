import { type Answer, newAnswer } from "./answer.js";
import { encode } from "./bytes.js";

const request = "invalid_request_error";
const idempotency = "idempotency_error";
const ourFault = "api_error";

/** Each code's status, its type for Stripe's SDKs, and its Retry-After. */
const kinds = {
  AMBIGUOUS_PATH: [400, request, 0],
  CLAIM_LOST: [409, idempotency, 0],
  CREDENTIAL_CHANGED: [409, idempotency, 0],
  INVALID_IDEMPOTENCY_KEY: [400, request, 0],
  INVALID_PAYLOAD: [422, request, 0],
  INVALID_REQUEST: [400, request, 0],
  KEY_CANCELLED: [410, idempotency, 0],
  MALFORMED_PAYLOAD: [400, request, 0],
  METHOD_NOT_ALLOWED: [405, request, 0],
  MISSING_IDEMPOTENCY_KEY: [400, request, 0],
  NOT_FOUND: [404, request, 0],
  OUTCOME_UNKNOWN: [503, ourFault, 5],
  OVERLOADED: [503, ourFault, 1],
  PAYLOAD_MISMATCH: [422, idempotency, 0],
  REQUEST_IN_FLIGHT: [409, idempotency, 1],
  REQUEST_TIMEOUT: [408, request, 0],
  REQUEST_TOO_LARGE: [413, request, 0],
  RESPONSE_EXPIRED: [410, idempotency, 0],
  RESPONSE_NOT_KEPT: [410, idempotency, 0],
  ROLLED_BACK: [500, ourFault, 1],
  STORE_UNAVAILABLE: [503, ourFault, 1],
  TENANT_UNAVAILABLE: [503, ourFault, 1],
  TOO_EARLY: [409, idempotency, 0],
  UNKNOWN_TENANT: [401, "authentication_error", 0],
  UNSUPPORTED_PROTOCOL: [415, request, 0],
  UPSTREAM_FAILED: [502, ourFault, 0],
  UPSTREAM_UNREACHABLE: [502, ourFault, 1],
} as const;

export type Code = keyof typeof kinds;

export const isCode = (code: unknown): code is Code => typeof code === "string" && Object.hasOwn(kinds, code);

const titles: Record<number, string> = {
  400: "Bad Request", 401: "Unauthorized", 404: "Not Found", 405: "Method Not Allowed", 408: "Request Timeout", 409: "Conflict",
  410: "Gone", 413: "Request Entity Too Large", 415: "Unsupported Media Type", 422: "Unprocessable Entity",
  500: "Internal Server Error", 502: "Bad Gateway", 503: "Service Unavailable",
};

/**
 * One of idem's errors. It has no `status`: Express would answer with that, and a caller would take
 * a bare 409 or 422 for a decline. Pass one on with errorResponse.
 */
export class IdemError extends Error {
  override readonly name = "IdemError";
  /** The record's id, if there is a record. */
  readonly id: string | undefined;
  /** How a request ended whose response is gone. */
  readonly originalStatus: number | undefined;

  constructor(readonly code: Code, detail: string, more: { id?: string; originalStatus?: number; cause?: unknown } = {}) {
    super(detail, more.cause === undefined ? {} : { cause: more.cause });
    this.id = more.id;
    this.originalStatus = more.originalStatus;
  }
}

/** A refusal that is final, such as a declined card. It is stored like a result, and may be shown to the caller. */
export class Declined extends Error {
  override readonly name = "Declined";
  readonly code: string | undefined;
  /** From 400 to 499. The default is 402. */
  readonly status: number;

  constructor(message: string, { code, status = 402 }: { code?: string; status?: number } = {}) {
    super(message);
    this.code = code;
    this.status = Number.isInteger(status) && status >= 400 && status < 500 ? status : 402;
  }
}

/** Says that work failed before any effect, as with a refused connection, and so may run again. */
export class NotNow extends Error {
  override readonly name = "NotNow";
}

export const outcomeUnknown = (id?: string, cause?: unknown): IdemError =>
  new IdemError(
    "OUTCOME_UNKNOWN",
    "A request with this key may have taken effect, and its outcome is being settled. Retry later with the same key, never with a new one.",
    { id, cause },
  );

export const unavailable = (cause: unknown): IdemError =>
  new IdemError("STORE_UNAVAILABLE", "The idempotency store is unavailable. This request started nothing. Retry with the same key.", {
    cause,
  });

export const rolledBack = (cause: unknown): IdemError =>
  new IdemError("ROLLED_BACK", "This attempt failed and changed nothing. Retry with the same key.", { cause });

export const notKept = (id: string, originalStatus: number): IdemError =>
  new IdemError(
    "RESPONSE_NOT_KEPT",
    "This request already ran, and its response was not kept. original_status says how it ended. A new key would run it again.",
    { id, originalStatus },
  );

/** Returns the error that a body from idem describes, if it is one. */
export function errorIn({ code, detail, idempotency_id, original_status }: Record<string, unknown>): IdemError | undefined {
  if (!isCode(code)) return undefined;
  return new IdemError(code, String(detail), { id: idempotency_id as string | undefined, originalStatus: original_status as number });
}

/** Returns an error as the gateway would send it. */
export function problemOf({ code, message, id, originalStatus }: IdemError): Answer {
  const [status, type, retryAfter] = kinds[code];
  const headers = new Headers({
    "Content-Type": "application/problem+json",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Stripe-Should-Retry": String(retryAfter > 0 || code === "REQUEST_TIMEOUT"),
  });
  if (retryAfter > 0) headers.set("Retry-After", String(retryAfter));
  const problem = {
    type: "about:blank", title: titles[status], status, code, detail: message,
    original_status: originalStatus, idempotency_id: id, error: { type, code, message },
  };
  return newAnswer(status, headers, encode(JSON.stringify(problem)));
}
