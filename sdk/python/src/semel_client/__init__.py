"""A client for Semel that retries safely: one idempotency key per call."""

from ._errors import ApiError, DeclinedError, UnsettledError
from ._events import WebhookVerificationError, payment_of, refund_of, verify_webhook
from ._routes import Semel

__all__ = [
    "ApiError",
    "DeclinedError",
    "Semel",
    "UnsettledError",
    "WebhookVerificationError",
    "payment_of",
    "refund_of",
    "verify_webhook",
]
