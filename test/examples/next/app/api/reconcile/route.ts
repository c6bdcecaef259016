import { createHandler } from "idem";

import { env } from "../../../lib/env";
import { created, findCharges } from "../../../lib/provider";

/** idem asks here about each claim whose function died. */
export const POST = createHandler({
  secret: env("RECONCILE_SECRET"),
  endpoints: {
    "POST /api/charges": async ({ id }) => {
      const [charge] = await findCharges(id);
      return charge ? { outcome: "executed", response: created(charge) } : { outcome: "no_effect" };
    },
  },
});
