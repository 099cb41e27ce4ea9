package relay

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// Kafka says how to reach the brokers.
type Kafka struct {
	KafkaBrokers  []string `group:"Kafka" required:"" placeholder:"HOST:PORT" help:"Brokers to start from."`
	KafkaTLS      bool     `group:"Kafka" name:"kafka-tls" help:"Connect with TLS. A CA or client certificate implies it."`
	KafkaCA       string   `group:"Kafka" name:"kafka-ca" type:"path" placeholder:"FILE" help:"PEM certificates to trust instead of the system's."`
	KafkaCert     string   `group:"Kafka" type:"path" and:"kafka-client" placeholder:"FILE" help:"A PEM client certificate."`
	KafkaKey      string   `group:"Kafka" type:"path" and:"kafka-client" placeholder:"FILE" help:"Its private key."`
	KafkaUser     string   `group:"Kafka" placeholder:"NAME" help:"Log in with SASL."`
	KafkaPassword string   `group:"Kafka" placeholder:"TEXT" help:"Prefer the variable: arguments are visible to other users."`
	KafkaSASL     string   `group:"Kafka" name:"kafka-sasl" default:"scram-sha-512" enum:"plain,scram-sha-256,scram-sha-512" help:"plain, scram-sha-256 or scram-sha-512."`
}

// connect keeps the client's defaults that order rests on: idempotent writes, acknowledged by all replicas in sync,
// retried for ever, and partitioned by key as Java's client does. It does no I/O.
func (k Kafka) connect() (*kgo.Client, error) {
	options := []kgo.Opt{
		kgo.SeedBrokers(k.KafkaBrokers...), kgo.ClientID("semel-relay"), kgo.AllowAutoTopicCreation(),
		kgo.ProducerLinger(10 * time.Millisecond), kgo.MaxBufferedRecords(20_000), kgo.MaxBufferedBytes(8 << 20),
		kgo.MetadataMinAge(time.Second),
	}
	if k.KafkaTLS || k.KafkaCA != "" || k.KafkaCert != "" {
		config, err := k.tlsConfig()
		if err != nil {
			return nil, err
		}
		options = append(options, kgo.DialTLSConfig(config))
	}
	switch login := (scram.Auth{User: k.KafkaUser, Pass: k.KafkaPassword}); {
	case k.KafkaUser == "":
	case k.KafkaSASL == "plain":
		options = append(options, kgo.SASL(plain.Auth{User: k.KafkaUser, Pass: k.KafkaPassword}.AsMechanism()))
	case k.KafkaSASL == "scram-sha-256":
		options = append(options, kgo.SASL(login.AsSha256Mechanism()))
	default:
		options = append(options, kgo.SASL(login.AsSha512Mechanism()))
	}
	return kgo.NewClient(options...)
}

func (k Kafka) tlsConfig() (*tls.Config, error) {
	config := &tls.Config{}
	if k.KafkaCA != "" {
		pem, err := os.ReadFile(k.KafkaCA)
		if err != nil {
			return nil, fmt.Errorf("--kafka-ca: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, errors.New("--kafka-ca: the file holds no PEM certificate")
		}
	}
	if k.KafkaCert != "" {
		certificate, err := tls.LoadX509KeyPair(k.KafkaCert, k.KafkaKey)
		if err != nil {
			return nil, fmt.Errorf("--kafka-cert: %w", err)
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	return config, nil
}
