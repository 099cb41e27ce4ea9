export { ApiError, DeclinedError, UnsettledError } from "./errors.js";
export { paymentOf, refundOf, verifyWebhook, WebhookVerificationError } from "./events.js";
export { Semel } from "./routes.gen.js";
export type { CallOptions, Config, PostOptions } from "./transport.js";
export type * from "./types.gen.js";
