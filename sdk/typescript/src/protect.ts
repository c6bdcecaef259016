import { type Answer, answerOf, responseOf } from "./answer.js";
import type { Api } from "./api.js";
import { readUpTo } from "./bytes.js";
import {
  admit, Admitted, attemptHeaders, brokeOff, checkOptions, exposed, type Incoming, isProtected, maxBody, type ProtectOptions,
} from "./middleware.js";
import { keyLines } from "./scope.js";

/** A route handler, as Next.js and many others have. */
export type RouteHandler<R extends Request, Rest extends unknown[]> = (request: R, ...rest: Rest) => Response | Promise<Response>;

/** The requests that protect has given to a handler. A second protect would wait for the claim of the first. */
const admitted = new WeakSet<Request>();

export function protect<R extends Request, Rest extends unknown[]>(api: Api, options: ProtectOptions<R>, handler: RouteHandler<R, Rest>) {
  checkOptions(options);
  return async (request: R, ...rest: Rest): Promise<Response> => {
    if (admitted.has(request)) return handler(request, ...rest);
    const { method, url } = request;
    const Kind = request.constructor as new (input: RequestInfo, init: RequestInit) => R; // A NextRequest stays one.
    const headers = new Headers(request.headers);
    const forged = attemptHeaders.filter((name) => headers.has(name));
    for (const name of forged) headers.delete(name);
    if (!headers.has("Host")) headers.set("Host", new URL(url).host);

    let body: Uint8Array | undefined;
    const incoming: Incoming<R> = {
      method, headers, url: new URL(url), keyLines: keyLines(headers),
      async read() {
        if (request.bodyUsed) throw new TypeError("protect needs a request whose body has not been read");
        body = await readUpTo(request.body, maxBody).catch(() => Promise.reject(brokeOff()));
        return body && { body, type: headers.get("Content-Type"), encoding: headers.get("Content-Encoding") };
      },
      // It lacks the request's signal, so a caller that goes away cuts no payment short.
      request: () => new Kind(url, { method, headers, body }),
    };
    if (!isProtected(incoming, options) || options.skip?.(request)) {
      return handler(forged.length > 0 ? new Kind(request, { headers }) : request, ...rest);
    }

    const send = (answer: Answer): Response => {
      if (headers.has("Origin")) answer.headers.append("Access-Control-Expose-Headers", exposed);
      return responseOf(answer);
    };
    const attempt = await admit(api, incoming, options);
    if (!(attempt instanceof Admitted)) return send(attempt);
    let answer: Answer;
    try {
      for (const [name, value] of Object.entries(attempt.headers)) headers.set(name, value);
      const claimed = incoming.request();
      admitted.add(claimed);
      answer = await answerOf(await handler(claimed, ...rest));
    } catch (error) {
      await attempt.abandon("pending", "its handler threw an error");
      throw error;
    }
    return send(await attempt.finish(answer));
  };
}
