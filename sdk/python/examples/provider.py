"""A toy client of a provider that deduplicates nothing, and can find a call by its reference."""

import json
import os
from urllib.error import HTTPError
from urllib.request import urlopen

from idem import Declined, NoEffect

URL = os.environ["PROVIDER_URL"]


def call(action: str, reference: str, order: str) -> str:
    try:
        with urlopen(f"{URL}/{action}", json.dumps({"key": reference, "order": order}).encode(), timeout=50) as answer:
            return str(json.load(answer)["id"])
    except HTTPError as refusal:
        if refusal.code == 402:
            raise Declined("The card was declined.", code="card_declined") from refusal
        raise


def find(action: str, reference: str) -> str | NoEffect:
    try:
        with urlopen(f"{URL}/{action}/{reference}", timeout=5) as answer:
            return str(json.load(answer)["id"])
    except HTTPError as refusal:
        if refusal.code == 404:
            return NoEffect()
        raise
