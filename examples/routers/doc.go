// Package routers shows the idempotency middleware with chi, gin and echo. It is a module of its own, so that Semel
// depends on none of them.
package routers
