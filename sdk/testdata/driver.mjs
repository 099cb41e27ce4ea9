// The TypeScript client's side of the shared cases: one command a line in, one outcome a line out.
import { createInterface } from "node:readline";

import {
  ApiError, DeclinedError, paymentOf, refundOf, Semel, UnsettledError, verifyWebhook, WebhookVerificationError,
} from "semel-client";

async function run(c) {
  if (c.call === "verify_webhook") {
    const event = verifyWebhook(c.secret, c.headers, c.payload);
    return refundOf(event) ?? paymentOf(event);
  }
  const semel = new Semel(c);
  const method = c.call.replace(/_(.)/g, (_, letter) => letter.toUpperCase());
  const result = semel[method](...[c.id, c.payload && Buffer.from(c.payload), c.input].filter(Boolean), { idempotencyKey: c.key });
  if (!c.call.startsWith("list")) return result;
  const all = [];
  for await (const item of result) all.push(item);
  return all;
}

function describe(error) {
  if (error instanceof ApiError) {
    const { status, code, idempotencyKey: key, payment: value } = error;
    return { error: error instanceof DeclinedError ? "declined" : "api", status, code, key, value };
  }
  if (error instanceof UnsettledError) return { error: "unsettled", key: error.idempotencyKey, value: error.pending };
  if (error instanceof WebhookVerificationError) return { error: "webhook" };
  return { error: "usage", code: String(error) };
}

for await (const line of createInterface(process.stdin)) {
  console.log(JSON.stringify(await run(JSON.parse(line)).then((value) => ({ value }), describe)));
}
