"""The cases that Go and TypeScript also run."""

import json
import os
import unittest
from pathlib import Path
from unittest import mock
from urllib.parse import unquote_to_bytes

from idem import Handler, IdemError, Standing, _policy, _problem, _scope, client

CASES = json.loads(Path(os.environ["IDEM_CASES"]).read_text("utf-8"))


class SharedCases(unittest.TestCase):
    def test_every_section_is_run(self) -> None:
        self.assertEqual([], [section for section in CASES if not hasattr(self, f"test_{section}")])

    def test_derived_keys(self) -> None:
        for c in CASES["derived_keys"]:
            self.assertEqual(c["key"], client.derive_key(c["user"], c["cart"], c["attempt"]))

    def test_outcomes(self) -> None:
        for c in CASES["outcomes"]:
            self.assertEqual(c["outcome"], client.outcome_of(c["status"], c["headers"], c["body"].encode()).value, c)
            self.assertEqual(c["retry"], client.should_retry(c["status"], c["headers"]), c)

    def test_standings(self) -> None:
        for c in CASES["standings"]:
            self.assertEqual(c["outcome"], Standing(c["state"], "id", c["status"] or None).outcome.value, c)

    def test_redirects(self) -> None:
        for c in CASES["redirects"]:
            self.assertEqual(c["same"], client._repeats(c["status"], c["url"], c["to"]), c)

    def test_policy(self) -> None:
        for c in CASES["policy"]:
            headers = {name.lower(): value for name, value in c["headers"].items()}
            self.assertEqual(c["outcome"], _policy.judge(c["status"], headers, c["respells"]), c)

    def test_respellings(self) -> None:
        for c in CASES["respellings"]:
            self.assertEqual(c["respells"], _scope.respells(c["url"], c["location"]), c)

    def test_endpoints(self) -> None:
        for c in CASES["endpoints"]:
            self.assertEqual(c["endpoint"], _scope.endpoint_of(c["method"], unquote_to_bytes(c["path"]), dict(c["scope"])))

    def test_header_keys(self) -> None:
        for c in CASES["header_keys"]:
            try:
                got = _scope.header_key(c["values"]) or "MISSING_IDEMPOTENCY_KEY"
            except IdemError as error:
                got = error.code
            self.assertEqual(c.get("key") or c["code"], got, c)

    def test_problems(self) -> None:
        self.assertEqual({c["code"]: (c["status"], c["type"], c["retry_after"]) for c in CASES["problems"]}, _problem.KINDS)

    def test_signatures(self) -> None:
        for c in CASES["signatures"]:
            headers = {"webhook-id": c["id"], "webhook-timestamp": str(c["timestamp"]), "webhook-signature": c["signature"]}
            with mock.patch("time.time", return_value=c["timestamp"]):
                self.assertTrue(Handler(c["secret"])._signed(headers, c["body"].encode()), c)
                self.assertFalse(Handler(c["secret"])._signed(headers, c["body"].encode() + b" "), c)
