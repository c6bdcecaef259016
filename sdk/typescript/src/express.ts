import { type Answer, answerOf, toHeaders } from "./answer.js";
import { encode } from "./bytes.js";
import { capture, deliver } from "./capture.js";
import { type Next, type NodeRequest, type NodeResponse, peekBody, urlOf } from "./http.js";
import type { Idem } from "./index.js";
import {
  admit, Admitted, attemptHeaders, checkOptions, type Content, exposed, type Incoming, isProtected, maxBody, type ProtectOptions,
} from "./middleware.js";
import { keyHeaders } from "./scope.js";
import { watchErrors } from "./thrown.js";

export type { NodeRequest, NodeResponse };

export type Middleware<R> = (req: R, res: NodeResponse, next: Next) => void;

/** The requests that run under a claim. */
const admitted = new WeakSet<object>();

/** Returns middleware after which a request's handlers run once for each key, and retries get their response. */
export function protect<R extends NodeRequest>(idem: Idem, options: ProtectOptions<R>): Middleware<R> {
  checkOptions(options);

  async function serve(req: R, res: NodeResponse, next: Next): Promise<void> {
    for (const name of attemptHeaders) delete req.headers[name];
    const headers = toHeaders(req.headers);
    const incoming: Incoming<R> = {
      method: req.method ?? "",
      get url() { return urlOf(req); },
      headers,
      keyLines: keyHeaders.flatMap((name) => req.headersDistinct?.[name] ?? req.headers[name] ?? []),
      read: () => contentOf(req, headers),
      request: () => req,
    };
    if (!isProtected(incoming, options) || options.skip?.(req)) return next();

    const send = (answer: Answer): void => {
      const name = "access-control-expose-headers";
      if (headers.has("Origin")) answer.headers.append(name, [res.getHeaders()[name] ?? [], exposed].flat().join(", "));
      deliver(res, answer);
    };
    const attempt = await admit(idem.api, incoming, options);
    if (!(attempt instanceof Admitted)) return send(attempt);
    // The body parser would refuse the request of a caller that has gone, and that would be stored as the payment's answer.
    if (req.socket.destroyed) return attempt.abandon("no_effect", "its caller left before it started");

    admitted.add(req);
    const errors = watchErrors(req);
    const { answer, release } = capture(res);
    Object.assign(req.headers, attempt.headers);
    next();
    const final = await attempt.finish(await answer, errors);
    Object.assign(req.headers, { "accept-encoding": headers.get("Accept-Encoding") ?? "" }); // Outer middleware may still compress.
    release();
    send(final);
  }

  // A second protect would wait for the claim of the first.
  return (req, res, next) => void (admitted.has(req) ? next() : serve(req, res, next).catch(next));
}

async function contentOf(req: NodeRequest, headers: Headers): Promise<Content | undefined> {
  const type = headers.get("Content-Type");
  if (!req.readableDidRead) {
    const body = await peekBody(req, maxBody);
    return body && { body, type, encoding: headers.get("Content-Encoding") };
  }
  // A multipart parser keeps the files out of req.body, so two different uploads would be taken for one.
  if (req.body === undefined || /^multipart\//i.test(type ?? "")) throw new TypeError("mount protect before whatever has read this body");
  const isRaw = req.body instanceof Uint8Array || typeof req.body === "string";
  const body = req.body instanceof Uint8Array ? req.body : encode(isRaw ? String(req.body) : JSON.stringify(req.body));
  return body.length > maxBody ? undefined : { body, type: isRaw ? type : "application/json", encoding: null };
}

/** Makes an Express handler of a function that returns a Response, as a Flow's serve and an Effects' do. */
export function route<R extends NodeRequest>(handler: (req: R) => Response | Promise<Response>): Middleware<R> {
  return (req, res, next) => void (async () => deliver(res, await answerOf(await handler(req))))().catch(next);
}

/** Makes an Express handler of one that takes a Request, such as createHandler's. It needs the body as it was sent. */
export function mount(handler: (request: Request) => Response | Promise<Response>): Middleware<NodeRequest> {
  return route(async (req) => {
    if (req.readableDidRead && !(req.body instanceof Uint8Array)) {
      throw new TypeError("a signature is checked on the body as it was sent: mount this handler before express.json()");
    }
    const body = req.readableDidRead ? (req.body as Uint8Array) : await peekBody(req, maxBody);
    if (!body) return new Response(null, { status: 413 });
    return handler(new Request(urlOf(req), { method: req.method, headers: toHeaders(req.headers), body: body.length > 0 ? body : null }));
  });
}
