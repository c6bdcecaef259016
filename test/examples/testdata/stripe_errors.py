"""Charges once for each idempotency key in the arguments, and prints what the SDK made of the answer."""

import sys

import stripe


def charge(key: str) -> str:
    try:
        return stripe.Charge.create(amount=500, currency="usd", idempotency_key=key).id
    except stripe.error.StripeError as err:
        return f"{err.http_status} {err.error.code}"


stripe.api_base, stripe.api_key, *keys = sys.argv[1:]
for key in keys:
    print(charge(key))
