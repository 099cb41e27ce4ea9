// Package clustertest tests Semel as it is deployed: installed, on several nodes, behind a pooler and a balancer,
// and through failover and restore. All of it needs the integration tag.
package clustertest
