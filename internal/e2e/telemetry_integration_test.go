//go:build integration

package e2e

import (
	"bufio"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/sandbox"
	"github.com/semel/semel/internal/testenv"
	"github.com/semel/semel/internal/testnode"
)

func TestOneTraceFollowsAPaymentThroughATakeover(t *testing.T) {
	program, grpcAddress, httpAddress := filepath.Join(t.TempDir(), "receiver"), testenv.FreeAddr(t), testenv.FreeAddr(t)
	built := testnode.Run(t, exec.Command("go", "-C", "testdata/otlpreceiver", "build", "-o", program))
	require.Zero(t, built.Status, built.Stderr)
	receiver := exec.Command(program, grpcAddress, httpAddress)
	stop, _ := receiver.StdinPipe()
	printed, _ := receiver.StdoutPipe()
	require.NoError(t, receiver.Start())
	defer func() { _, _ = stop.Close(), receiver.Wait() }()
	lines := bufio.NewScanner(printed)
	require.True(t, lines.Scan())
	const traceID = "0af7651916cd43dd8448eb211c80319c"
	awaitSpans := func(names ...string) {
		seen := map[string]bool{}
		for _, name := range names {
			for !seen[traceID+" "+name] {
				require.True(t, lines.Scan(), "no span %q", name)
				seen[lines.Text()] = true
			}
		}
	}

	shop := testnode.New(t)
	t.Setenv("OTEL_BSP_SCHEDULE_DELAY", "20")
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://"+httpAddress)
	first := shop.StartProcess()
	lost := shop.Sandbox.Inject(sandbox.Rule{Fault: sandbox.HoldReply, Kind: sandbox.CallAuthorize, Times: 1})
	defer lost.Release()
	request, _ := http.NewRequest(http.MethodPost, first.URL+payments, strings.NewReader(body("o", "pm_ok")))
	request.Header = http.Header{"Authorization": {"Bearer " + shop.APIKey}, "Idempotency-Key": {"k"}, "Traceparent": {"00-" + traceID + "-b7ad6b7169203331-01"}}
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	awaitSpans("POST /v1/payments", "commit")
	<-lost.Arrived()
	first.Kill()
	shop.EndLeases()

	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://"+grpcAddress)
	t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
	shop.StartProcess()
	awaitSpans("outbox payment", "processor look_up", "commit")
}

func TestAlertsPassPromtoolAndUseOnlyMetricsThatExist(t *testing.T) {
	const dir = "../../deploy/monitoring/"
	promtool := testenv.Need(t, "promtool")
	tested := testnode.Run(t, exec.Command(promtool, "test", "rules", dir+"alerts_test.yaml"))
	require.Zero(t, tested.Status, tested.Stdout+tested.Stderr)

	shop, address := testnode.New(t), testenv.FreeAddr(t)
	node := shop.Start("--metrics-listen=" + address)
	node.Pay("o", "pm_ok")
	node.Get("/metrics").Expect(404)
	response, err := http.Get("http://" + address + "/metrics")
	require.NoError(t, err)
	defer response.Body.Close()
	metrics, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Contains(t, string(metrics), `semel_payment_events_total{type="payment.captured"}`)
	require.NotRegexp(t, `mer_|pay_`, string(metrics), "no label may grow with the data")
	lint := exec.Command(promtool, "check", "metrics")
	lint.Stdin = strings.NewReader(string(metrics))
	linted := testnode.Run(t, lint)
	require.Zero(t, linted.Status, linted.Stderr)

	read := func(name string) string {
		text, err := os.ReadFile(name)
		require.NoError(t, err)
		return string(text)
	}
	alerts := read(dir + "alerts.yaml")
	for _, name := range regexp.MustCompile(`semel_[a-z_]+`).FindAllString(alerts+read(dir+"dashboard.json"), -1) {
		name = strings.TrimSuffix(strings.TrimSuffix(name, "_bucket"), "_count")
		require.Zero(t, testnode.Run(t, exec.Command("grep", "-rqF", "--include=*.go", "--exclude=*_test.go", `"`+name+`"`, "..")).Status, name)
	}
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(alerts, -1) {
		require.Contains(t, read("../../docs/monitoring.md"), "### "+alert[1]+"\n")
		require.Contains(t, read(dir+"alerts_test.yaml"), "alertname: "+alert[1]+"\n")
	}
}
