// Package e2e tests the payment path as its users meet it: over HTTP and the command line, on real PostgreSQL,
// counting charges at the sandbox.
package e2e
