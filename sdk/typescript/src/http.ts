// The parts of Node's and Express's requests and responses that this package uses, so that it needs neither's types.
import { concat } from "./bytes.js";
import { brokeOff } from "./middleware.js";

export interface NodeRequest {
  method?: string;
  url?: string;
  originalUrl?: string;
  headers: Record<string, string | string[] | undefined>;
  headersDistinct?: Record<string, string[] | undefined>;
  /** A body parser sets it. */
  body?: unknown;
  socket: { destroyed: boolean; encrypted?: boolean };
  complete: boolean;
  readableDidRead: boolean;
  readableLength: number;
  read(size: number): Uint8Array;
  unshift(chunk: Uint8Array): void;
  resume(): unknown;
  on(event: string, listener: () => void): unknown;
  off(event: string, listener: () => void): unknown;
}

export type NodeHeaders = Record<string, number | string | string[] | undefined>;

export interface NodeResponse {
  statusCode: number;
  getHeaders(): NodeHeaders;
  setHeader(name: string, value: number | string | string[]): unknown;
  removeHeader(name: string): void;
  writeHead(status: number): unknown;
  end(body: Uint8Array): unknown;
  once(event: string, listener: () => void): unknown;
}

export type Next = (error?: unknown) => void;

export function urlOf(req: NodeRequest): URL {
  const target = req.originalUrl ?? req.url ?? "/";
  const url = new URL(target.startsWith("/") ? `${req.socket.encrypted ? "https" : "http"}://localhost${target}` : target);
  url.host = String(req.headers.host ?? url.host); // The setter takes nothing but a host, so a caller can't move the path with it.
  return url;
}

/** Reads a request's body and puts it back for the app's own parser. It returns undefined as soon as the body is longer than limit. */
export function peekBody(req: NodeRequest, limit: number): Promise<Uint8Array | undefined> {
  return new Promise((resolve, reject) => {
    const parts: Uint8Array[] = [];
    let length = 0;
    const leave = (): void => {
      req.off("readable", take);
      req.off("close", fail);
    };
    function fail(): void {
      leave();
      reject(brokeOff());
    }
    // It never reads an empty stream, which would end it, and a stream that has ended takes nothing back.
    function take(): boolean {
      length += req.readableLength;
      if (req.readableLength > 0) parts.push(req.read(req.readableLength));
      if (length <= limit && !req.complete) return false;
      leave();
      const body = length > limit ? undefined : concat(parts);
      if (!body) setTimeout(() => req.resume()); // The rest is discarded, so that a caller that is still sending gets the refusal.
      else if (length > 0) req.unshift(body);
      resolve(body);
      return true;
    }
    if (req.socket.destroyed) fail();
    else if (!take()) {
      req.read(0); // Without a read under way, a new listener would start one, which ends a stream that proves to be empty.
      req.on("readable", take);
      req.on("close", fail);
    }
  });
}
