// How a request names its key and its endpoint. A request is read as the gateway reads it.
import { encode, toBinary } from "./bytes.js";
import { IdemError } from "./errors.js";

const keyAdvice = "Send one key of 1 to 255 printable ASCII characters.";
const invalidKey = (fault: string): IdemError => new IdemError("INVALID_IDEMPOTENCY_KEY", `${fault} ${keyAdvice}`);

export const missingKey = (what = "an Idempotency-Key header"): IdemError =>
  new IdemError("MISSING_IDEMPOTENCY_KEY", `Send ${what}: one unique value for each operation, and the same value on every retry.`);

/** The refusal of a request that has not come through the gateway or the middleware. */
export const unprotected = (): IdemError => missingKey("the request through idem, with an Idempotency-Key header");

export function checkKey(key: unknown): string {
  if (typeof key !== "string") throw invalidKey("The key is not a string.");
  if (/[^ -~]/.test(key)) throw invalidKey("The key has a character that is not printable ASCII.");
  if (key === "" || key.length > 255) throw invalidKey(`The key has ${key.length} characters.`);
  return key;
}

export const keyHeaders = ["idempotency-key", "x-idempotency-key"];

export const keyLines = (headers: Headers): string[] => keyHeaders.flatMap((name) => headers.get(name) ?? []);

/** Returns the one key that the lines of a request's key headers have. */
export function headerKey(lines: readonly string[]): string {
  const [key, other] = new Set(lines.flatMap((line) => keysIn(line.replace(/^[ \t]+|[ \t]+$/g, ""))).map(checkKey));
  if (other !== undefined) throw invalidKey("The request has two different keys.");
  if (key === undefined) throw missingKey();
  return key;
}

/** A quoted line is a list of structured-field strings, since a proxy may have joined repeated headers. */
function keysIn(line: string): string[] {
  if (!line.startsWith('"')) return [line];
  const items = [...line.matchAll(/"((?:[^"\\]|\\["\\])*)"(?:; *[a-z*][\w.*-]*(?:=(?:"[^"]*"|[^\s,;"]+))?)*(?:[ \t]*,[ \t]*(?!$)|$)/gy)];
  if (items.map(([whole]) => whole).join("") !== line) {
    throw invalidKey("A key that starts with a quote must be a structured-field string.");
  }
  return items.map(([, text = ""]) => text.replace(/\\(.)/g, "$1"));
}

const escapeByte = (byte: string): string => `%${byte.charCodeAt(0).toString(16).toUpperCase().padStart(2, "0")}`;

/** Returns a path without empty and dot segments, and with one spelling for each escape. */
export function cleanPath(path: string): string {
  const segments: string[] = [];
  for (const escaped of toBinary(encode(path)).split("/")) {
    const segment = escaped.replace(/%([0-9a-f]{2})/gi, (_, hex: string) => String.fromCharCode(parseInt(hex, 16)));
    if (segment === "..") segments.pop();
    else if (segment !== "" && segment !== ".") segments.push(segment.replace(/[^\w.~$&+=:@-]/g, escapeByte));
  }
  return `/${segments.join("/")}`;
}

/** Returns the endpoint of a request's record: its method, its path and the values of its scope headers. */
export function endpointOf(method: string, path: string, headers: Headers, scopeHeaders: readonly string[] = []): string {
  const names = scopeHeaders.map((name) => name.toLowerCase().replace(/(?:^|-)[a-z]/g, (start) => start.toUpperCase()));
  const fields = [...new Set(names)].sort().flatMap((name) => {
    const sent = headers.get(name) ?? "";
    const value = name === "Host" ? sent.toLowerCase().replace(/\.?(:\d*)?$/, "") : sent;
    return value === "" ? [] : [`${name}=${value.replace(/[^\w.~ -]/g, escapeByte).replaceAll(" ", "+")}`];
  });
  return [method.toUpperCase(), cleanPath(path), ...fields].join(" ");
}

/** Returns where a Location leads, if that is an HTTP URL. */
export function destination(from: URL, location: string | null): URL | undefined {
  try {
    const to = location ? new URL(location, from) : undefined;
    return to && /^https?:$/.test(to.protocol) ? to : undefined;
  } catch {
    return undefined;
  }
}

export function sameQuery(a: URL, b: URL): boolean {
  const [first, second] = [a, b].map(({ search }) => {
    const fields = new URLSearchParams(search);
    fields.sort();
    return String(fields);
  });
  return first === second;
}

/** Tells whether a Location names the request's own scope and query, under another scheme, host or spelling of the path. */
export function respells(from: URL, location: string | null, hostInScope = false): boolean {
  const to = destination(from, location);
  if (!to || !sameQuery(from, to) || cleanPath(from.pathname) !== cleanPath(to.pathname)) return false;
  return (!hostInScope || from.hostname === to.hostname) && (from.origin !== to.origin || from.pathname !== to.pathname);
}
