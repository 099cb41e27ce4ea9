import { setTimeout as sleep } from "node:timers/promises";

import { ApiError, DeclinedError, UnsettledError } from "./errors.js";
import type { Problem } from "./types.gen.js";

export interface Config {
  url: string;
  apiKey: string;
  /** Bounds a call with all its retries and waiting. The default is a minute. */
  timeoutMs?: number;
  /** Bounds one request, unless it carries a file. The default is 15 s. */
  attemptTimeoutMs?: number;
  fetch?: typeof fetch;
}

export interface CallOptions {
  timeoutMs?: number;
  /** Stops the waiting, with an `UnsettledError`. It does not undo the call. */
  signal?: AbortSignal;
}

export interface PostOptions extends CallOptions {
  /** In place of a fresh UUID. Store a key with the intent, and a call repeated after a crash is the same call. */
  idempotencyKey?: string;
}

/** What a generated method knows about its call. */
interface Route {
  method: string;
  path: string;
  query?: object;
  body?: object;
  /** The answer is not JSON. */
  raw?: boolean;
}

interface Reply {
  status: number;
  retryAfter: string | null;
  body: Buffer;
}

// Outlasts the server's default processor timeout and a retry after it.
const TIMEOUT_MS = 60_000;
// Far above the 2 s within which the server answers, if only with a 202.
const ATTEMPT_TIMEOUT_MS = 15_000;
const FIRST_DELAY_MS = 250;
const LONGEST_DELAY_MS = 4_000;
const HEADER_VALUE = /^[!-~]([ -~]*[!-~])?$/;

/** Gives each call one idempotency key, and keeps it while it retries and while it waits for an outcome. */
export class Transport {
  // Private at run time, so that logging a client does not print its API key.
  readonly #config: Config;

  constructor(config: Config) {
    if (!URL.canParse(config.url) || !/^https?:\/\//i.test(config.url)) {
      throw new TypeError("the URL must start with http:// or https://");
    }
    if (!HEADER_VALUE.test(config.apiKey ?? "")) {
      throw new TypeError("the API key is empty, or has a line break or other stray character");
    }
    this.#config = { ...config, url: config.url.replace(/\/+$/, "") };
  }

  /** Repeats a request until it has a final answer or no time left. */
  protected async call<T>(route: Route, options: PostOptions = {}): Promise<T> {
    const key = route.method === "POST" ? (options.idempotencyKey ?? crypto.randomUUID()) : undefined;
    if (key !== undefined && !HEADER_VALUE.test(key)) {
      throw new TypeError("an idempotency key must be printable ASCII, and not empty");
    }
    const send = this.#sender(route, key, options.signal);
    const deadline = performance.now() + longPollMs(route) + (options.timeoutMs ?? this.#config.timeoutMs ?? TIMEOUT_MS);
    let pending: unknown;

    for (let tries = 0; ; tries++) {
      let reply: Reply | undefined;
      let cause: unknown;
      try {
        reply = await send(deadline - performance.now());
        if (reply.status >= 200 && reply.status < 300) {
          const answer: unknown = route.raw ? reply.body : JSON.parse(reply.body.toString());
          if (reply.status !== 202 || awaitsBuyer(answer)) return answer as T;
          pending = answer;
          cause = "accepted, but not settled yet";
        } else {
          cause = refusal(reply, key);
        }
      } catch (error) {
        cause = error;
      }
      if (reply && cause instanceof ApiError && !mayPass(cause, reply)) {
        throw tries > 0 && ignoresKey(cause) ? new UnsettledError(key, pending, cause) : cause;
      }

      const delay = retryAfterMs(reply?.retryAfter) + backoffMs(tries);
      if (performance.now() + delay > deadline) throw new UnsettledError(key, pending, cause);
      await sleep(delay, undefined, { signal: options.signal }).catch((abort: unknown) => {
        throw new UnsettledError(key, pending, abort);
      });
    }
  }

  /** Yields every item of a list, fetching each page as it is needed. */
  protected async *pages<T>(route: Route, cursor: (item: T) => string, options?: CallOptions): AsyncGenerator<T> {
    for (let query = route.query; ; ) {
      const page = await this.call<{ data: T[]; has_more: boolean; next?: string }>({ ...route, query }, options);
      yield* page.data;
      const last = page.data.at(-1);
      // A feed gives `next`, since its filtered page can be empty though more follow.
      const after = page.next || (last && cursor(last));
      if (!page.has_more || !after) return;
      query = { ...query, after };
    }
  }

  /** Fixes the request's bytes, so that every attempt sends the same ones. */
  #sender(route: Route, key: string | undefined, signal?: AbortSignal): (leftMs: number) => Promise<Reply> {
    const url = new URL(this.#config.url + route.path);
    for (const [name, value] of Object.entries(route.query ?? {})) {
      if (value === undefined) continue;
      // A list repeats its name, since an item may hold a comma.
      for (const item of [value].flat()) url.searchParams.append(name, String(item));
    }
    const file = route.body instanceof Uint8Array ? route.body : undefined;
    const body = file ?? (route.body && JSON.stringify(route.body, refuseNonFinite));
    const headers = {
      Authorization: `Bearer ${this.#config.apiKey}`,
      ...(key && { "Idempotency-Key": key }),
      ...(body && { "Content-Type": file ? "application/octet-stream" : "application/json" }),
    };
    const usualMs = longPollMs(route) + (this.#config.attemptTimeoutMs ?? ATTEMPT_TIMEOUT_MS);
    const limitMs = file || route.raw ? Infinity : usualMs;

    return async (leftMs) => {
      const attempt = new AbortController();
      const timer = setTimeout(() => attempt.abort(new Error("no reply in time")), Math.min(leftMs, limitMs, 2 ** 31 - 1));
      try {
        const response = await (this.#config.fetch ?? fetch)(url, {
          method: route.method,
          headers,
          body,
          // A followed redirect would turn a POST into a GET, whose 200 would pass for success.
          redirect: "manual",
          signal: signal ? AbortSignal.any([signal, attempt.signal]) : attempt.signal,
        });
        const retryAfter = response.headers.get("Retry-After");
        return { status: response.status, retryAfter, body: Buffer.from(await response.arrayBuffer()) };
      } finally {
        clearTimeout(timer);
      }
    };
  }
}

/** How long the request asks the server to hold it, which no timeout should count. */
function longPollMs({ query }: Route): number {
  return query && "wait" in query ? Number(query.wait) * 1000 || 0 : 0;
}

/** JSON would spell NaN as null, and a refund without an amount is a refund of everything. */
function refuseNonFinite(name: string, value: unknown): unknown {
  if (typeof value === "number" && !Number.isFinite(value)) throw new TypeError(`${name} is ${value}`);
  return value;
}

/** Whether a 202 needs something that waiting cannot bring. */
function awaitsBuyer(subject: unknown): boolean {
  return (subject as { status?: string } | undefined)?.status === "requires_action";
}

function refusal({ status, body }: Reply, key: string | undefined): ApiError {
  let problem: Problem | undefined;
  try {
    problem = JSON.parse(body.toString()) as Problem;
  } catch {
    // A gateway's own error page.
  }
  return new (status === 402 ? DeclinedError : ApiError)(status, problem?.code ? problem : undefined, key);
}

/** Whether the same request could get another answer soon. */
function mayPass({ status, payment }: ApiError, reply: Reply): boolean {
  if (status === 409) return reply.retryAfter !== null && !awaitsBuyer(payment);
  return status === 408 || status === 429 || status >= 500;
}

/** Whether the refusal came before the key was looked at, and so says nothing of earlier attempts. */
function ignoresKey({ status, code }: ApiError): boolean {
  return status === 401 || status === 403 || code === "";
}

function retryAfterMs(header: string | null | undefined): number {
  if (!header) return 0;
  return Math.max(0, /^\d+$/.test(header) ? Number(header) * 1000 : Date.parse(header) - Date.now()) || 0;
}

function backoffMs(tries: number): number {
  return Math.min(FIRST_DELAY_MS * 2 ** tries, LONGEST_DELAY_MS) * (1 - Math.random() / 4);
}
