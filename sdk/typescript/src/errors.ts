import type { Payment, Problem, Refund } from "./types.gen.js";

/** A final refusal. */
export class ApiError extends Error {
  override name = "ApiError";
  /** Stable, and empty if something other than Semel answered. */
  readonly code: string;
  readonly payment: Payment | undefined;
  readonly refund: Refund | undefined;

  constructor(
    readonly status: number,
    readonly problem: Problem | undefined,
    readonly idempotencyKey: string | undefined,
  ) {
    super(problem ? `${status} ${problem.code}: ${problem.detail}` : `${status} from something other than Semel`);
    this.code = problem?.code ?? "";
    this.payment = problem?.payment;
    this.refund = problem?.refund;
  }
}

/** The processor refused a payment or refund. */
export class DeclinedError extends ApiError {
  override name = "DeclinedError";
}

/**
 * A call ended without a final answer. It may have taken effect, or may yet: repeat it with this
 * `idempotencyKey` to find out, and never with a new key. `cause` is what the last attempt met.
 */
export class UnsettledError extends Error {
  override name = "UnsettledError";

  constructor(
    /** Undefined for a read. */
    readonly idempotencyKey: string | undefined,
    /** The payment, refund or saga of the last 202, if there was one. */
    readonly pending: unknown,
    cause: unknown,
  ) {
    const advice = idempotencyKey ? `no final answer; repeat the call with the key ${idempotencyKey}` : "no answer";
    super(`${advice}: ${String(cause)}`, { cause });
  }
}
