import { Webhook } from "standardwebhooks";

import type { Event, Payment, Refund } from "./types.gen.js";

export { WebhookVerificationError } from "standardwebhooks";

/**
 * Checks a delivery against its endpoint's secret and returns the event, or throws a `WebhookVerificationError`.
 * The body must be as it arrived, not parsed. An event can be delivered more than once, always with the same id.
 */
export function verifyWebhook(
  secret: string,
  headers: Headers | Record<string, string | string[] | undefined>,
  body: string | Uint8Array,
): Event {
  const entries = headers instanceof Headers ? [...headers] : Object.entries(headers);
  const flat = Object.fromEntries(entries.map(([name, value]) => [name, String(value ?? "")]));
  return new Webhook(secret).verify(body, flat) as Event;
}

/** The payment after a `payment.*` event, and undefined for any other event. */
export function paymentOf(event: Event): Payment | undefined {
  return event.type.startsWith("payment.") ? (event.data as Payment) : undefined;
}

/** The refund after a `refund.*` event, and undefined for any other event. */
export function refundOf(event: Event): Refund | undefined {
  return event.type.startsWith("refund.") ? (event.data as Refund) : undefined;
}
