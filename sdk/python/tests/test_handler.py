import json
import os
import time
from typing import Any

from idem import Declined, Event, Handler, NoEffect, Pending, Question, Response
from support import SECRET, Case, eventually, raising, serving, signed


def question(endpoint: str) -> bytes:
    return json.dumps({
        "id": "1", "key": "k", "tenant": "t", "endpoint": endpoint, "fence": 7, "started_at": "2026-03-01T12:00:00.123456789Z", "cause": "",
    }).encode()


def ask(handler: Handler, endpoint: str) -> Any:
    return json.loads(handler(signed(question(endpoint)), question(endpoint)).body)


class Handlers(Case):
    def test_only_idem_is_answered(self) -> None:
        handler, body = Handler(SECRET, {"pay": lambda _: Pending(self.effect("asked")(""))}), question("pay")
        right = signed(body)
        for headers in [
            {}, signed(b"{}"), signed(body, secret="b3RoZXI="), signed(body, time.time() - 600), signed(body, time.time() + 600),
            right | {"Webhook-Id": "msg_2"}, right | {"Webhook-Timestamp": "²"}, right | {"Webhook-Signature": "v1,é"},
        ]:
            self.assertEqual(401, handler(headers, body).status, headers)
        self.assertEqual([], self.effects)
        self.assertEqual(200, handler(right | {"Webhook-Signature": "v1,b2xk " + right["Webhook-Signature"]}, body).status)
        for secret in "", "whsec_", "not base64!":
            self.assertRaises(ValueError, Handler, secret)

    def test_an_endpoint_that_it_was_not_told_about_is_pending(self) -> None:
        patterns = ["POST /carts/{id}/pay", "POST /carts/mine/pay", "post /v1.0/café/", "send receipt"]
        handler = Handler(SECRET, {pattern: lambda _, pattern=pattern: NoEffect(reason=pattern) for pattern in patterns})
        endpoints = ["POST /carts/7/pay Stripe-Account=a", "POST /carts/mine/pay", "POST /v1.0/caf%C3%A9", "send receipt"]
        for endpoint, pattern in zip(endpoints, patterns):
            self.assertEqual({"outcome": "no_effect", "fenced": False, "reason": pattern}, ask(handler, endpoint))
        for endpoint in "PUT /carts/7/pay", "POST /carts/7/8/pay", "POST /carts/7/pay/more", "POST /v1x0/caf%C3%A9", "send receipt a=b":
            self.assertEqual("pending", ask(handler, endpoint)["outcome"], endpoint)

    def test_a_lookup_that_fails_is_pending(self) -> None:
        for look in raising(OSError("card 4242")), lambda _: None, lambda _: {"id": 1}:
            verdict = ask(Handler(SECRET, {"pay": look}), "pay")
            self.assertEqual("pending", verdict["outcome"])
            self.assertNotIn("4242", verdict["reason"])
        self.assertEqual(402, ask(Handler(SECRET, {"pay": raising(Declined("no"))}), "pay")["status"])

    def test_a_providers_error_is_not_the_payments_answer(self) -> None:
        for status in 404, 429, 500:
            self.assertEqual("pending", ask(Handler(SECRET, {"pay": lambda _: Response(b"", status, {})}), "pay")["outcome"])
            verdict = ask(Handler(SECRET, {"pay": lambda _: Response(b"", status, {"Idempotency-Effect": "final"})}), "pay")
            self.assertEqual(("executed", status, {}), (verdict["outcome"], verdict["status"], verdict["headers"]))

    def test_a_decline_is_final_with_any_status(self) -> None:
        decline, body = raising(Declined("sold out", status=404)), question("pay").replace(b'"1"', json.dumps(self.key).encode())
        flow = self.idem.flow(self.key)(decline)
        flow.serve({"Idempotency-Id": self.key}, None)
        for look in decline, flow:
            self.assertEqual(404, json.loads(Handler(SECRET, {"pay": look})(signed(body), body).body)["status"])

    def test_idem_asks_and_tells(self) -> None:
        questions: list[Question] = []
        events: list[Event] = []

        def hear(event: Event) -> None:
            if event.key == self.key:
                events.append(event)
                if len(events) == 1:
                    raise OSError

        handler = Handler(SECRET, {self.key: lambda asked: Response.json(questions.append(asked) or "found")}, on_event=hear)
        self.enterContext(serving(lambda method, path, headers, body: handler(headers, body), int(os.environ["PORT"])))
        with self.refused("OUTCOME_UNKNOWN") as caught:
            self.idem.once(self.key, self.key, None, raising(TimeoutError()), labels={"order": "7"})
        eventually(lambda: len({event.type for event in events}) == 2 and events.count(events[0]) > 1)

        self.assertEqual("found", self.idem.once(self.key, self.key, None, self.effect("again")))
        self.assertEqual((caught.exception.id, "shop", {"order": "7"}), (questions[0].id, questions[0].tenant, questions[0].labels))
        self.assertEqual({("dead_letter", "IN_DOUBT", None), ("verdict", "COMPLETED", 200)}, {(e.type, e.state, e.status) for e in events})
