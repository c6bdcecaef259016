// Stands in for Next.js: serves the route handlers that tsc compiled into build.
"use strict";

const http = require("node:http");
const path = require("node:path");
const { buffer } = require("node:stream/consumers");

const load = (route) => require(path.join(__dirname, "build", "app", route, "route.js"));

/** @type {Map<string, Record<string, (request: Request) => Promise<Response>>>} */
const routes = new Map(["/api/charges", "/api/reconcile"].map((route) => [route, load(route)]));

const server = http.createServer(async (req, res) => {
  const handler = routes.get(req.url)?.[req.method];
  if (!handler) return res.writeHead(404).end();
  try {
    const init = { method: req.method, headers: req.headers, body: await buffer(req) };
    const response = await handler(new Request(`http://localhost${req.url}`, init));
    const body = Buffer.from(await response.arrayBuffer());
    res.writeHead(response.status, [...response.headers].flat()).end(body);
  } catch (err) {
    console.error(err);
    res.writeHead(500).end();
  }
});

server.listen(Number(process.env.PORT ?? 3000), "127.0.0.1", () => {
  console.log(`listening on http://127.0.0.1:${server.address().port}`);
});
