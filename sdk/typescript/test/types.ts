// tsc checks that the installed package's types fit those of Node and node-postgres, and that they refuse mistakes.
import { createServer, type IncomingMessage } from "node:http";

import { createHandler, Idem, type Run } from "idem";
import { deriveKey, send } from "idem/client";
import { mount, protect, route } from "idem/express";
import { openKeyFile } from "idem/keyfile";
import { Effects } from "idem/pg";
import pg from "pg";

const idem = new Idem({ url: process.env.IDEM_URL, token: process.env.IDEM_TOKEN });
const effects = new Effects(new pg.Pool());

const checkout = idem.flow("checkout", async (run: Run, order: { amount: number }) => {
  const left = await run.txStep("reserve", effects, async (tx) => (await tx.query<{ left: number }>("SELECT 1")).rows[0].left);
  const charge = await run.step("charge", async ({ id }) => ({ id, at: new Date() }), { lookup: async () => undefined });
  // @ts-expect-error A result has been through JSON, so this is a string.
  charge.at.getTime();
  // @ts-expect-error The work can't end its transaction.
  await run.txStep("bad", effects, (tx) => tx.end());
  return { total: order.amount + left, charge: charge.id };
});

export const total: number = (await checkout.run((await openKeyFile("key")).key, { amount: 1 })).total;
// @ts-expect-error The input has its type.
await checkout.run("key", { amount: "1" });
// @ts-expect-error The key must be awaited.
await send("/pay", { key: deriveKey("user", "cart", 0) });

export const POST = idem.protect({ tenant: (request) => request.headers.get("user") }, (request, context: { id: string }) =>
  effects.serve(request, () => new Response(context.id)));

const handlers = [
  protect(idem, { tenant: (req: IncomingMessage) => req.headers.authorization }),
  route((req: IncomingMessage) => checkout.serve(req, { amount: 1 })),
  mount(createHandler({ secret: "", endpoints: { a: checkout, b: effects, c: async () => ({ outcome: "no_effect" }) } })),
];
createServer((req, res) => handlers.forEach((handler) => handler(req, res, console.error)));
