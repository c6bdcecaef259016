import { encode, fromBase64, toBase64 } from "./bytes.js";

/** A whole response. Unlike a Response, it can be both stored and sent. */
export interface Answer {
  status: number;
  headers: Headers;
  body: Uint8Array;
}

/** A response as the key API gives it. */
export interface WireAnswer {
  status: number;
  headers?: Record<string, string | string[]>;
  body?: string;
  body_base64?: string;
}

/** A Request, or a request of Node's or Express's. */
export interface HasHeaders {
  headers: Headers | Record<string, string | string[] | undefined>;
}

/** The largest body that idem keeps, in bytes. */
export const maxKept = 1 << 20;

const bodiless = [204, 205, 304];

export function newAnswer(status: number, headers: Headers, body: Uint8Array): Answer {
  headers.delete("Content-Length"); // The body decides.
  headers.delete("Transfer-Encoding");
  return { status, headers, body: bodiless.includes(status) ? new Uint8Array() : body };
}

export const jsonAnswer = (status: number, json: string): Answer =>
  newAnswer(status, new Headers({ "Content-Type": "application/json" }), encode(json));

export const answerOf = async (response: Response): Promise<Answer> =>
  newAnswer(response.status, new Headers(response.headers), new Uint8Array(await response.arrayBuffer()));

export const responseOf = ({ status, headers, body }: Answer): Response => new Response(body.length > 0 ? body : null, { status, headers });

export function withHeader(answer: Answer, name: string, value: string): Answer {
  const headers = new Headers(answer.headers);
  headers.set(name, value);
  return { ...answer, headers };
}

/** Returns a response that tells idem what it does to its key. */
export const stating = (effect: "final" | "none" | "unknown", answer: Answer): Response =>
  responseOf(withHeader(answer, "Idempotency-Effect", effect));

export const replayOf = (answer: Answer): Answer =>
  withHeader(withHeader(answer, "Idempotent-Replayed", "true"), "X-Idempotent-Replay", "true");

export function toHeaders(fields: Headers | Record<string, number | string | string[] | undefined>): Headers {
  if (Symbol.iterator in fields) return new Headers(fields as Headers);
  const headers = new Headers();
  for (const [name, values] of Object.entries(fields)) {
    if (name.startsWith(":")) continue; // HTTP/2 lists its method and path among the headers.
    for (const value of [values ?? []].flat()) headers.append(name, String(value));
  }
  return headers;
}

/** Returns the headers that may be stored. A cookie is for the first caller alone. */
export const storedHeaders = ({ headers }: Answer): Record<string, string> =>
  Object.fromEntries([...headers].filter(([name]) => name !== "set-cookie" && name !== "idempotency-effect"));

export const toWire = (answer: Answer): WireAnswer => ({
  status: answer.status,
  headers: storedHeaders(answer),
  body_base64: toBase64(answer.body),
});

/** Returns undefined for a response that was not kept. */
export function fromWire({ status, headers = {}, body, body_base64 }: WireAnswer): Answer | undefined {
  const bytes = body_base64 !== undefined ? fromBase64(body_base64) : body !== undefined ? encode(body) : undefined;
  return bytes && newAnswer(status, toHeaders(headers), bytes);
}
