// Express shows an error only to the next error handler, which may be anywhere. But it calls every handler, of a route or of
// app.use, through the methods of one class, Layer. This wraps those, and changes nothing for a request that is not watched.
import type { Next } from "./http.js";

type Method = (this: unknown, ...args: unknown[]) => unknown;

interface Stacked {
  stack?: object[];
}

interface Routed {
  /** Express 4 has _router, and Express 5 has router. */
  app?: { _router?: Stacked; router?: Stacked };
  route?: Stacked;
}

const watched = new WeakMap<object, unknown[]>();
const wrapped = new WeakSet<object>();

/** Returns a list that gets each error that the request's handlers throw or pass to next from now on. */
export function watchErrors(req: object): readonly unknown[] {
  const { app, route } = req as Routed;
  for (const owner of [app?._router ?? app?.router, route]) {
    const layer = owner?.stack?.[0];
    if (layer) wrap(Object.getPrototypeOf(layer));
  }
  const errors: unknown[] = [];
  watched.set(req, errors);
  return errors;
}

function note(req: unknown, error: unknown): void {
  if (error && error !== "route" && error !== "router") watched.get(req as object)?.push(error);
}

function wrap(prototype: Record<string, Method | undefined>): void {
  if (wrapped.has(prototype)) return;
  wrapped.add(prototype);
  for (const name of ["handle_request", "handleRequest"]) {
    const handle = prototype[name];
    if (!handle) continue;
    prototype[name] = function (req, res, next) {
      const noting: Next = (error) => {
        note(req, error);
        (next as Next)(error);
      };
      return handle.call(this, req, res, watched.has(req as object) ? noting : next);
    };
  }
  // Some errors, such as those of res.render, go round the handler's next.
  for (const name of ["handle_error", "handleError"]) {
    const handle = prototype[name];
    if (!handle) continue;
    prototype[name] = function (error, req, ...rest) {
      note(req, error);
      return handle.call(this, error, req, ...rest);
    };
  }
}
