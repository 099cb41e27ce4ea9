from .types import Payment, Problem, Refund


class ApiError(Exception):
    """A final refusal. Its `code` is stable, and is empty if something other than Semel answered."""

    def __init__(self, status: int, problem: Problem | None, idempotency_key: str | None) -> None:
        super().__init__(status, problem, idempotency_key)  # Task queues pickle an error by its arguments.
        self.status = status
        self.problem = problem
        self.idempotency_key = idempotency_key
        self.code: str = problem["code"] if problem else ""
        self.payment: Payment | None = problem.get("payment") if problem else None
        self.refund: Refund | None = problem.get("refund") if problem else None

    def __str__(self) -> str:
        if self.problem is None:
            return f"{self.status} from something other than Semel"
        return f"{self.status} {self.code}: {self.problem.get('detail')}"


class DeclinedError(ApiError):
    """The processor refused a payment or refund."""


class UnsettledError(Exception):
    """A call ended without a final answer.

    It may have taken effect, or may yet: repeat it with this `idempotency_key` to find out, and never with a new key.
    `pending` is the payment, refund or saga of the last 202, if there was one.
    """

    def __init__(self, idempotency_key: str | None, pending: object, reason: str) -> None:
        super().__init__(idempotency_key, pending, reason)
        self.idempotency_key = idempotency_key
        self.pending = pending
        self.reason = reason

    def __str__(self) -> str:
        if self.idempotency_key is None:
            return f"no answer: {self.reason}"
        return f"no final answer; repeat the call with the key {self.idempotency_key}: {self.reason}"
