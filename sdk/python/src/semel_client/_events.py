from collections.abc import Mapping
from typing import cast

from standardwebhooks import Webhook, WebhookVerificationError

from .types import Event, Payment, Refund

__all__ = ["WebhookVerificationError", "payment_of", "refund_of", "verify_webhook"]


def verify_webhook(secret: str, headers: Mapping[str, str], body: bytes | str) -> Event:
    """Check a delivery against its endpoint's secret and return the event, or raise WebhookVerificationError.

    The body must be as it arrived, not parsed. An event can be delivered more than once, always with the same id.
    """
    return cast(Event, Webhook(secret).verify(body, dict(headers.items())))


def payment_of(event: Event) -> Payment | None:
    """The payment after a `payment.*` event, and None for any other event."""
    return cast(Payment, event["data"]) if event["type"].startswith("payment.") else None


def refund_of(event: Event) -> Refund | None:
    """The refund after a `refund.*` event, and None for any other event."""
    return cast(Refund, event["data"]) if event["type"].startswith("refund.") else None
