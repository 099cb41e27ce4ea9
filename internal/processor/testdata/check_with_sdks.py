"""Holds one adapter's recorded traffic, read from stdin, against its vendor's own SDK. It uses no network."""

import json
import re
import sys
from urllib.parse import parse_qsl, urlsplit

record = json.load(sys.stdin)
secret, url = record["secret"], record["url"]


def header(message, name):
    return next(values[0] for key, values in message["header"].items() if key.lower() == name.lower())


def stripe_checks():
    import stripe

    for webhook in record["webhooks"]:
        stripe.Webhook.construct_event(webhook["body"], header(webhook, "Stripe-Signature"), secret)


def adyen_checks():
    import Adyen
    from Adyen.util import is_valid_hmac_notification

    for webhook in record["webhooks"]:
        assert is_valid_hmac_notification(json.loads(webhook["body"]), secret), webhook

    for ours in record["exchanges"]:
        sdk = Adyen.Adyen(xapikey=header(ours, "X-API-Key"), platform="test")
        sdk.client._init_http_client()
        sent = []

        def request(method, address, sent=sent, ours=ours, **options):
            sent.append((method, address, options["headers"]["Idempotency-Key"]))
            return ours["reply"], "", 200, {}

        sdk.client.http_client.request = request
        payments, modifications = sdk.checkout.payments_api, sdk.checkout.modifications_api
        parts = ours["target"].split("/")
        call = {
            "payments": payments.payments,
            "details": payments.payments_details,
            "captures": modifications.capture_authorised_payment,
            "refunds": modifications.refund_captured_payment,
            "cancels": modifications.cancel_authorised_payment_by_psp_reference
            if len(parts) == 5
            else modifications.cancel_authorised_payment,
        }[parts[-1]]
        key = header(ours, "Idempotency-Key")
        call(json.loads(ours["body"]), *(parts[3:4] if len(parts) == 5 else []), idempotency_key=key)
        assert sent == [("POST", "https://checkout-test.adyen.com" + ours["target"], key)], (sent, ours)


def unknown_fields(value):
    """Lists the members of a parsed reply that the SDK's types do not have."""
    if isinstance(value, list):
        return [name for item in value for name in unknown_fields(item)]
    if not hasattr(value, "model_extra"):
        return []
    known = [getattr(value, name) for name in type(value).model_fields]
    return list(value.model_extra or {}) + unknown_fields(known)


def square_checks():
    import httpx
    from square import Square
    from square.utils.webhooks_helper import verify_signature

    for webhook in record["webhooks"]:
        signature = header(webhook, "x-square-hmacsha256-signature")
        assert verify_signature(
            request_body=webhook["body"], signature_header=signature, signature_key=secret, notification_url=url
        )

    for ours in record["exchanges"]:
        sent = []

        def answer(request, sent=sent, ours=ours):
            sent.append(request)
            return httpx.Response(200, text=ours["reply"])

        sdk = Square(token="EAAA1", httpx_client=httpx.Client(transport=httpx.MockTransport(answer)))
        target = urlsplit(ours["target"])
        query, body = dict(parse_qsl(target.query)), json.loads(ours["body"] or "{}")
        for route, call in {
            "POST /v2/payments": sdk.payments.create,
            "POST /v2/payments/cancel": sdk.payments.cancel_by_idempotency_key,
            "GET /v2/payments": sdk.payments.list,
            r"GET /v2/payments/(\w+)": sdk.payments.get,
            r"PUT /v2/payments/(\w+)": sdk.payments.update,
            r"POST /v2/payments/(\w+)/complete": sdk.payments.complete,
            r"POST /v2/payments/(\w+)/cancel": sdk.payments.cancel,
            "POST /v2/refunds": sdk.refunds.refund_payment,
            r"GET /v2/refunds/(\w+)": sdk.refunds.get,
            "GET /v2/payouts": sdk.payouts.list,
            "GET /v2/payouts/(.+)/payout-entries": sdk.payouts.list_entries,
        }.items():
            if match := re.fullmatch(route, f"{ours['method']} {target.path}"):
                # A field that the SDK does not know is a TypeError.
                reply = call(*match.groups(), **query, **body)
                break
        (theirs,) = sent
        assert (theirs.method, theirs.url.path, dict(theirs.url.params)) == (ours["method"], target.path, query)
        assert json.loads(theirs.content or "{}") == body
        for name in ("Authorization", "Square-Version"):
            assert theirs.headers[name] == header(ours, name)
        assert not unknown_fields(getattr(reply, "items", reply)), ours


assert record["webhooks"] and record["exchanges"]
{"stripe": stripe_checks, "adyen": adyen_checks, "square": square_checks}[record["kind"]]()
