import email.utils
import itertools
import json
import random
import re
import time
import uuid
from collections.abc import Iterator, Mapping
from typing import Any, Self, cast

import httpx

from ._errors import ApiError, DeclinedError, UnsettledError
from .types import Problem

# Outlasts the server's default processor timeout and a retry after it.
TIMEOUT = 60.0
# Far above the 2 s within which the server answers, if only with a 202.
ATTEMPT_TIMEOUT = 15.0
FIRST_DELAY = 0.25
LONGEST_DELAY = 4.0
HEADER_VALUE = re.compile(r"[!-~]([ -~]*[!-~])?")


class Transport:
    """Gives each call one idempotency key, and keeps it while it retries and while it waits for an outcome.

    In seconds, `timeout` bounds a call with all its retries and waiting, and `attempt_timeout` bounds the silence
    of one request, unless it carries a file. Threads may share a client.
    """

    def __init__(
        self,
        url: str,
        api_key: str,
        *,
        timeout: float = TIMEOUT,
        attempt_timeout: float = ATTEMPT_TIMEOUT,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        if not re.match(r"https?://[^/]", url, re.IGNORECASE):
            raise ValueError("the URL must start with http:// or https://")
        if not HEADER_VALUE.fullmatch(api_key):
            raise ValueError("the API key is empty, or has a line break or other stray character")
        self._timeout = timeout
        self._attempt_timeout = attempt_timeout
        self._http = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {api_key}"},
            transport=transport,
            # A followed redirect would turn a POST into a GET, whose 200 would pass for success.
            follow_redirects=False,
        )

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, object] | None = None,
        body: Mapping[str, object] | bytes | None = None,
        raw: bool = False,
        key: str | None = None,
        timeout: float | None = None,
    ) -> object:
        """Repeat a request until it has a final answer or no time left. `raw` says that the answer is not JSON."""
        if method == "POST" and key is None:
            key = str(uuid.uuid4())
        request = self._request(method, path, query, body, key)
        # No timeout counts the time for which the request asks the server to hold it.
        long_poll = float(request.url.params.get("wait", 0))
        deadline = time.monotonic() + long_poll + (self._timeout if timeout is None else timeout)
        limit = float("inf") if raw or isinstance(body, bytes) else long_poll + self._attempt_timeout
        pending: object = None

        for tries in itertools.count():
            reply: httpx.Response | None = None
            cause: Exception | None = None
            request.extensions["timeout"] = httpx.Timeout(max(0.001, min(limit, deadline - time.monotonic()))).as_dict()
            try:
                reply = self._http.send(request)
                if reply.is_success:
                    answer = reply.content if raw else reply.json()
                    if reply.status_code != 202 or _awaits_buyer(answer):
                        return answer
                    pending = answer
                else:
                    cause = refusal = _refusal(reply, key)
                    if not _may_pass(refusal, reply):
                        if tries > 0 and _ignores_key(refusal):
                            break
                        raise refusal
            except (httpx.RequestError, ValueError) as error:
                cause = error

            delay = _retry_after(reply) + _backoff(tries)
            if time.monotonic() + delay > deadline:
                break
            time.sleep(delay)
        reason = f"{type(cause).__name__}: {cause}" if cause else "accepted, but not settled yet"
        raise UnsettledError(key, pending, reason) from cause

    def _pages(
        self, path: str, cursor: str, *, query: Mapping[str, object] | None, timeout: float | None
    ) -> Iterator[Any]:
        """Yield every item of a list, fetching each page as it is needed."""
        while True:
            page = cast(dict[str, Any], self._call("GET", path, query=query, timeout=timeout))
            # A feed gives `next`, since its filtered page can be empty though more follow.
            after = page.get("next") or (page["data"] and page["data"][-1][cursor])
            yield from page["data"]
            if not page["has_more"] or not after:
                return
            query = {**(query or {}), "after": after}

    def _request(
        self,
        method: str,
        path: str,
        query: Mapping[str, object] | None,
        body: Mapping[str, object] | bytes | None,
        key: str | None,
    ) -> httpx.Request:
        headers = {}
        if key is not None:
            if not HEADER_VALUE.fullmatch(key):
                raise ValueError("an idempotency key must be printable ASCII, and not empty")
            headers["Idempotency-Key"] = key
        if body is not None:
            headers["Content-Type"] = "application/octet-stream" if isinstance(body, bytes) else "application/json"
        content = body if body is None or isinstance(body, bytes) else json.dumps(body, allow_nan=False).encode()
        params = {name: _query_texts(value) for name, value in (query or {}).items() if value is not None}
        return self._http.build_request(method, path, params=params, content=content, headers=headers)


def _query_texts(value: object) -> list[str]:
    """A list repeats its name, since an item may hold a comma."""
    items = value if isinstance(value, list) else [value]
    return [item if isinstance(item, str) else json.dumps(item) for item in items]


def _awaits_buyer(subject: object) -> bool:
    """Whether a 202 needs something that waiting cannot bring."""
    return isinstance(subject, dict) and subject.get("status") == "requires_action"


def _refusal(reply: httpx.Response, key: str | None) -> ApiError:
    try:
        body = reply.json()
    except ValueError:  # A gateway's own error page.
        body = None
    problem = cast(Problem, body) if isinstance(body, dict) and body.get("code") else None
    return (DeclinedError if reply.status_code == 402 else ApiError)(reply.status_code, problem, key)


def _may_pass(refusal: ApiError, reply: httpx.Response) -> bool:
    """Whether the same request could get another answer soon."""
    if refusal.status == 409:
        return "Retry-After" in reply.headers and not _awaits_buyer(refusal.payment)
    return refusal.status in (408, 429) or refusal.status >= 500


def _ignores_key(refusal: ApiError) -> bool:
    """Whether the refusal came before the key was looked at, and so says nothing of earlier attempts."""
    return refusal.status in (401, 403) or not refusal.code


def _retry_after(reply: httpx.Response | None) -> float:
    header = reply.headers.get("Retry-After", "") if reply else ""
    if header.isdecimal():
        return float(header)
    date = email.utils.parsedate_tz(header)
    return max(0.0, email.utils.mktime_tz(date) - time.time()) if date else 0.0


def _backoff(tries: int) -> float:
    return min(FIRST_DELAY * 2.0 ** min(tries, 16), LONGEST_DELAY) * random.uniform(0.75, 1)
