"""A Flask shop behind the gateway, whose checkout has three steps. See docs/key-api.md."""

import os
from functools import partial

from flask import Flask, abort, request

import provider
from idem import Handler, Idem, Response, Run

app = Flask(__name__)
idem = Idem(os.environ["IDEM_URL"], os.environ["IDEM_TOKEN"], ttl=float(os.environ.get("IDEM_TTL", 30)))


@idem.flow("checkout", status=201)
def checkout(run: Run, order: str) -> dict[str, str]:
    hold = run.step("reserve", lambda key: provider.call("reserve", key, order), lookup=partial(provider.find, "reserve"))
    charge = run.step("charge", lambda key: provider.call("charge", key, order), lookup=partial(provider.find, "charge"))
    parcel = run.step("ship", lambda key: provider.call("ship", key, order), lookup=partial(provider.find, "ship"))
    return {"reserve": hold, "charge": charge, "ship": parcel}


handler = Handler(os.environ["IDEM_RECONCILE_SECRET"], {"POST /checkouts": checkout})
idem.start_worker()


@app.post("/checkouts")
def create_checkout() -> Response:
    match request.get_json():
        case {"order": str(order)}:
            return checkout.serve(request.headers, order)
    abort(422, "Send an order.")


@app.post("/idem")
def answer_idem() -> Response:
    return handler(request.headers, request.data)


if __name__ == "__main__":
    app.run("127.0.0.1", int(os.environ["PORT"]))
