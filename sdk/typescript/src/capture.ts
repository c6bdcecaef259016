import { type Answer, newAnswer, toHeaders } from "./answer.js";
import { concat } from "./bytes.js";
import type { NodeHeaders, NodeResponse } from "./http.js";

declare const Buffer: { from(chunk: unknown, encoding?: unknown): Uint8Array };

/** Sends an answer as the whole response. */
export function deliver(res: NodeResponse, { status, headers, body }: Answer): void {
  for (const [name, value] of headers) if (name !== "set-cookie") res.setHeader(name, value);
  const cookies = [...headers].flatMap(([name, value]) => (name === "set-cookie" ? [value] : []));
  if (cookies.length > 0) res.setHeader("set-cookie", [...new Set([res.getHeaders()["set-cookie"] ?? [], cookies].flat().map(String))]);
  res.statusCode = status;
  res.end(body);
}

/**
 * Holds back what a handler writes, so that no caller sees an answer before it is stored. answer resolves when the handler ends
 * the response. release puts the response back as it was before the handler, ready for deliver.
 */
export function capture(res: NodeResponse): { answer: Promise<Answer>; release: () => void } {
  const outer = structuredClone({ ...res.getHeaders() }) as NodeHeaders;
  const parts: Uint8Array[] = [];
  let head: { status: number; headers: Headers } | undefined;
  let settle: (answer: Answer) => void;
  const answer = new Promise<Answer>((resolve) => (settle = resolve));

  function writeHead(status: number, ...rest: unknown[]): NodeResponse {
    if (head) return res;
    for (const [name, value] of fieldsOf(rest.find((argument) => typeof argument === "object"))) res.setHeader(name, value);
    // Those of outer middleware, such as CORS or a request's id, fit only this request.
    const own = Object.entries(res.getHeaders()).filter(([name, value]) => String(value) !== String(outer[name]));
    head = { status: Number(status), headers: toHeaders(Object.fromEntries(own)) };
    return res;
  }

  /** This goes through res, since inner middleware, such as a session's, adds its headers by wrapping writeHead. */
  const flushHeaders = (): void => void (head ?? res.writeHead(res.statusCode));

  function write(...[chunk, ...rest]: unknown[]): boolean {
    const bytes = Buffer.from(chunk, rest.find((argument) => typeof argument === "string"));
    flushHeaders();
    parts.push(bytes);
    const written = callbackIn(rest);
    if (written) queueMicrotask(written);
    return true;
  }

  function end(...all: unknown[]): NodeResponse {
    const [chunk, encoding] = all.filter((argument) => typeof argument !== "function");
    write(chunk || "", encoding);
    const sent = callbackIn(all);
    if (sent) res.once("finish", sent);
    if (head) settle(newAnswer(head.status, head.headers, concat(parts)));
    return res;
  }

  const held = { writeHead, flushHeaders, write, end };
  const originals = Object.fromEntries(Object.keys(held).map((name) => [name, Reflect.get(res, name)]));
  Object.assign(res, held);
  Object.defineProperty(res, "headersSent", { configurable: true, get: () => head !== undefined });

  function release(): void {
    Object.assign(res, originals);
    Reflect.deleteProperty(res, "headersSent");
    for (const name of Object.keys(res.getHeaders())) if (!(name in outer)) res.removeHeader(name);
    for (const [name, value] of Object.entries(outer)) if (value !== undefined) res.setHeader(name, value);
  }
  return { answer, release };
}

const callbackIn = (all: unknown[]): (() => void) | undefined => all.find((each): each is () => void => typeof each === "function");

/** Returns writeHead's headers, which are an object, or a list of names and values in turn. */
function fieldsOf(given: unknown): Map<string, string[]> {
  const list: unknown[] = Array.isArray(given) ? given : Object.entries((given ?? {}) as NodeHeaders).flat();
  const flat = Array.isArray(list[0]) ? list.flat() : list;
  const fields = new Map<string, string[]>();
  for (let i = 0; i < flat.length; i += 2) {
    const name = String(flat[i]).toLowerCase();
    fields.set(name, [...(fields.get(name) ?? []), ...[flat[i + 1] ?? []].flat().map(String)]);
  }
  return fields;
}
