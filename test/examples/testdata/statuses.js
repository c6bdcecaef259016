// Runs the compiled idem.ts once for each answer on standard input, and prints what a
// retry of that key then gets.
"use strict";

const path = require("node:path");
const { json } = require("node:stream/consumers");
const { once } = require(path.join(process.argv[2], "lib", "idem.js"));

json(process.stdin).then(async (answers) => {
  for (const [i, answer] of answers.entries()) {
    const claim = { tenant: "alice", endpoint: "statuses", key: `k${i}`, payload: null, max_execution_seconds: 60 };
    await once(claim, async () => ({ ...answer, body: "first" }));
    const retry = await once(claim, async () => ({ status: 200, headers: {}, body: "second" }));
    const body = await retry.text();
    console.log({ first: "executed", second: "no_effect" }[body] ?? JSON.parse(body).code);
  }
});
