// A checkout behind the gateway, which the tests take through a double click, lost responses and kill -9.
import express from "express";
import { createHandler, Declined, Idem } from "idem";
import { mount, route } from "idem/express";

const { env } = process;

/** Returns the id of what the provider made, or undefined if it has no such thing. */
async function provider(path, init) {
  const response = await fetch(`${env.PROVIDER_URL}/${path}`, init);
  if (response.status === 402) throw new Declined("The card was declined.");
  if (response.status === 404 && !init.body) return undefined;
  if (!response.ok) throw new Error(`the provider answered ${response.status}`);
  return (await response.json()).id;
}

const step = (run, name, order) =>
  run.step(name, ({ id, signal }) => provider(name, { method: "POST", body: JSON.stringify({ key: id, order }), signal }), {
    lookup: ({ id, signal }) => provider(`${name}/${id}`, { signal }),
  });

const idem = new Idem({ url: env.IDEM_URL, token: env.IDEM_TOKEN, ttl: Number(env.IDEM_TTL) });
const checkout = idem.flow("checkout", async (run, { order }) => ({
  reserve: await step(run, "reserve", order),
  charge: await step(run, "charge", order),
  ship: await step(run, "ship", order),
}), { status: 201 });
idem.startWorker();

express()
  .post("/checkouts", express.json(), route((req) => checkout.serve(req, req.body)))
  .post("/idem", mount(createHandler({ secret: env.IDEM_RECONCILE_SECRET, endpoints: { "POST /checkouts": checkout } })))
  .listen(Number(env.PORT), "127.0.0.1");
