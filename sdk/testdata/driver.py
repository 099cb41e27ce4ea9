"""The Python client's side of the shared cases: one command a line in, one outcome a line out."""

import json
import sys

from semel_client import (
    ApiError,
    DeclinedError,
    Semel,
    UnsettledError,
    WebhookVerificationError,
    payment_of,
    refund_of,
    verify_webhook,
)


def run(c):
    if c["call"] == "verify_webhook":
        event = verify_webhook(c["secret"], c["headers"], c["payload"])
        return refund_of(event) or payment_of(event)
    timeouts = {"timeout": c["timeoutMs"] / 1000, "attempt_timeout": c["attemptTimeoutMs"] / 1000}
    with Semel(c["url"], c["apiKey"], **timeouts) as semel:
        args = [arg for arg in (c.get("id"), c["payload"].encode() or None, c.get("input")) if arg is not None]
        result = getattr(semel, c["call"])(*args, **({"idempotency_key": c["key"]} if "key" in c else {}))
        return list(result) if c["call"].startswith("list") else result


def describe(c):
    try:
        return {"value": run(c)}
    except ApiError as e:
        kind = "declined" if isinstance(e, DeclinedError) else "api"
        return {"error": kind, "status": e.status, "code": e.code, "key": e.idempotency_key, "value": e.payment}
    except UnsettledError as e:
        return {"error": "unsettled", "key": e.idempotency_key, "value": e.pending}
    except WebhookVerificationError:
        return {"error": "webhook"}
    except ValueError as e:
        return {"error": "usage", "code": str(e)}


for line in sys.stdin:
    print(json.dumps(describe(json.loads(line))), flush=True)
