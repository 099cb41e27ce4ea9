// Package testkafka runs real Apache Kafka and real Debezium on loopback, from the jars that .ci/install.d/events.sh
// installs.
package testkafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/semel/semel/deploy/debezium"

	"github.com/semel/semel/internal/child"
)

const patience = 3 * time.Minute

// Light makes a JVM start with little CPU and memory, at the cost of its top speed.
var Light = []string{"-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"}

// Jars finds the directory of jars.
func Jars() (string, error) {
	cache, _ := os.UserCacheDir()
	dir := filepath.Join(cmp.Or(os.Getenv("SEMEL_TOOLS"), filepath.Join(cache, "semel", "tools")), "kafka")
	if _, err := os.Stat(dir); err != nil {
		return "", fmt.Errorf("run `.ci/run install` to get Kafka and Debezium: %w", err)
	}
	return dir, nil
}

// Process is a JVM, which dies with its parent.
type Process struct {
	args []string
	log  string
	cmd  *exec.Cmd
}

func java(dir, name string, options []string, args ...string) (*Process, error) {
	jars, err := Jars()
	p := &Process{args: slices.Concat(options, []string{"-cp", filepath.Join(jars, "*")}, args), log: filepath.Join(dir, name+".log")}
	if err != nil {
		return nil, err
	}
	return p, p.Start()
}

// Start runs the process again after Kill.
func (p *Process) Start() error {
	log, err := os.OpenFile(p.log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	p.cmd = exec.Command("java", p.args...)
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.SysProcAttr = log, log, child.DiesWithParent()
	return p.cmd.Start()
}

// Kill ends the process with SIGKILL.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // It may have ended already.
	_ = p.cmd.Wait()
}

// PID is the running process's.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Log is the end of what the process has printed.
func (p *Process) Log() string {
	text, _ := os.ReadFile(p.log)
	return string(text[max(0, len(text)-4000):])
}

// Broker is one KRaft node.
type Broker struct {
	*Process
	Addr string
	dir  string
}

func writeProperties(path string, properties map[string]string) error {
	var text strings.Builder
	for name, value := range properties {
		fmt.Fprintf(&text, "%s=%s\n", name, strings.ReplaceAll(value, `\`, `\\`))
	}
	return os.WriteFile(path, []byte(text.String()), 0o600)
}

// StartBroker starts Kafka with its files in dir. CreateTopics waits until it is ready.
func StartBroker(dir string, jvmOptions []string) (b *Broker, err error) {
	b = &Broker{dir: dir}
	if b.Addr, err = child.FreeAddr(); err != nil {
		return nil, err
	}
	controller, err := child.FreeAddr()
	if err != nil {
		return nil, err
	}
	properties := filepath.Join(dir, "broker.properties")
	err = writeProperties(properties, map[string]string{
		"process.roles": "broker,controller", "node.id": "1", "log.dirs": filepath.Join(dir, "data"),
		"listeners": "PLAINTEXT://" + b.Addr + ",CONTROLLER://" + controller, "advertised.listeners": "PLAINTEXT://" + b.Addr,
		"controller.listener.names": "CONTROLLER", "controller.quorum.voters": "1@" + controller,
		"offsets.topic.replication.factor": "1", "offsets.topic.num.partitions": "1", "group.initial.rebalance.delay.ms": "0",
		"log.cleaner.dedupe.buffer.size": "2097152",
		// A killed broker is let back in only once its session has run out.
		"broker.session.timeout.ms": "3000", "broker.heartbeat.interval.ms": "500",
	})
	if err != nil {
		return nil, err
	}
	format, err := java(dir, "format", Light, "kafka.tools.StorageTool", "format", "-t", "c2VtZWwtdGVzdC1rYWZrYQ", "-c", properties)
	if err != nil {
		return nil, err
	}
	if err := format.cmd.Wait(); err != nil {
		return nil, fmt.Errorf("formatting Kafka's storage: %w\n%s", err, format.Log())
	}
	b.Process, err = java(dir, "broker", jvmOptions, "kafka.Kafka", properties)
	return b, err
}

// CreateTopics returns once the broker leads each topic's partitions. The topics may exist.
func (b *Broker) CreateTopics(ctx context.Context, partitions int32, topics ...string) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	client, err := kgo.NewClient(kgo.SeedBrokers(b.Addr), kgo.MetadataMinAge(100*time.Millisecond))
	if err != nil {
		return err
	}
	defer client.Close()
	for admin := kadm.NewClient(client); ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
		_, _ = admin.CreateTopics(ctx, partitions, 1, nil, topics...)
		if ends, err := admin.ListEndOffsets(ctx, topics...); err == nil && ends.Error() == nil && len(ends) == len(topics) {
			return nil
		}
	}
	return fmt.Errorf("Kafka did not become ready:\n%s", b.Log())
}

// StartDebezium runs Kafka Connect with the shipped connector, on a database that is reached by TCP. changes override
// the connector's settings.
func (b *Broker) StartDebezium(databaseURL string, jvmOptions []string, changes map[string]string) (*Process, error) {
	var connector struct {
		Config map[string]string `json:"config"`
	}
	if err := json.Unmarshal(debezium.Connector, &connector); err != nil {
		return nil, err
	}
	database, err := pgconn.ParseConfig(databaseURL)
	if err != nil {
		return nil, err
	}
	maps.Copy(connector.Config, map[string]string{
		"name": "semel-events", "database.hostname": database.Host, "database.port": strconv.Itoa(int(database.Port)),
		"database.user": database.User, "database.password": database.Password, "database.dbname": database.Database,
	})
	maps.Copy(connector.Config, changes)
	const text = "org.apache.kafka.connect.storage.StringConverter"
	worker, task := filepath.Join(b.dir, "connect.properties"), filepath.Join(b.dir, "connector.properties")
	err = errors.Join(writeProperties(task, connector.Config), writeProperties(worker, map[string]string{
		"bootstrap.servers": b.Addr, "listeners": "http://127.0.0.1:0", "key.converter": text, "value.converter": text,
		"offset.storage.file.filename": filepath.Join(b.dir, "offsets-"+connector.Config["slot.name"]),
		"offset.flush.interval.ms":     "1000", "plugin.discovery": "service_load",
	}))
	if err != nil {
		return nil, err
	}
	return java(b.dir, "connect", jvmOptions, "org.apache.kafka.connect.cli.ConnectStandalone", worker, task)
}
