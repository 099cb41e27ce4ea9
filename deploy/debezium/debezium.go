// Package debezium holds the connector's configuration, so that tests run the very file that is shipped.
package debezium

import _ "embed" // For Connector.

// Connector is the body of a POST to Kafka Connect's /connectors.
//
//go:embed connector.json
var Connector []byte
