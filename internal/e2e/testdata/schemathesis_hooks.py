"""Steers generated requests: past the checks that a schema cannot express, and never to another host."""

import os
import uuid

import schemathesis


def point_home(value):
    if isinstance(value, list):
        for item in value:
            point_home(item)
    elif isinstance(value, dict):
        for name, member in value.items():
            if name in ("url", "compensate_url") and isinstance(member, str):
                value[name] = os.environ["PARTICIPANT_URL"]
            elif name == "currency" and isinstance(member, str) and len(member) == 3:
                value[name] = "usd"
            else:
                point_home(member)


@schemathesis.hook
def before_call(context, case, kwargs):
    point_home(case.body)
    if case.query and str(case.query.get("wait")).isdigit() and int(case.query["wait"]) <= 60:
        case.query["wait"] = 0  # A long poll would wait out its minute.
    if case.headers and case.headers.get("Idempotency-Key"):
        case.headers["Idempotency-Key"] = str(uuid.uuid4())
