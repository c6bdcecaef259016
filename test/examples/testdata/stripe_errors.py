"""Charges once for each idempotency key in the arguments, and prints what the SDK made of the answer."""

import sys
from concurrent.futures import ThreadPoolExecutor

import stripe


def charge(key: str) -> str:
    try:
        return stripe.Charge.create(amount=500, currency="usd", idempotency_key=key).id
    except stripe.error.StripeError as err:
        return f"{err.http_status} {err.error.code}"


stripe.api_base, stripe.api_key, retries, *keys = sys.argv[1:]
stripe.max_network_retries = int(retries)
with ThreadPoolExecutor(len(keys) if stripe.max_network_retries else 1) as pool:  # so that the pauses overlap
    print(*pool.map(charge, keys), sep="\n")
