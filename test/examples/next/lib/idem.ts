import { Idem } from "idem";

import { env } from "./env";

export const idem = new Idem({
  url: env("KEY_API_URL", "http://127.0.0.1:8082"),
  token: env("KEY_API_TOKEN"),
  ttl: Number(env("CLAIM_TTL_SECONDS", "10")),
});
