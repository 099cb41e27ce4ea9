package egress_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/egress"
)

// These addresses are only decided on. None is dialled.
func TestPolicyDecidesOnTheResolvedAddress(t *testing.T) {
	developer := egress.Policy{TestLoopback: true}
	for _, text := range strings.Fields(`10.1.2.3 172.16.0.1 192.168.1.1 169.254.169.254 100.100.100.200 0.0.0.0 0.1.2.3 192.0.0.192
		198.18.0.1 224.0.0.1 255.255.255.255 168.63.129.16 :: fe80::1 fe80::1%eth0 fd00:ec2::254 fec0::1 ff02::1 ::ffff:10.0.0.1
		::10.0.0.1 64:ff9b::a00:1 64:ff9b::7f00:1 64:ff9b:1::1 2002:a00:1:: 2001::1`) {
		for _, live := range []bool{true, false} {
			require.ErrorIs(t, developer.Permit(netip.MustParseAddr(text), live, true), egress.ErrPrivateAddress, text)
		}
	}
	for _, text := range []string{"127.0.0.1", "127.9.9.9", "::1", "::ffff:127.0.0.1"} {
		loopback := netip.MustParseAddr(text)
		require.NoError(t, developer.Permit(loopback, false, false), text)
		require.ErrorIs(t, developer.Permit(loopback, true, true), egress.ErrPrivateAddress, text)
		require.ErrorIs(t, egress.Policy{}.Permit(loopback, false, true), egress.ErrPrivateAddress, text)
	}
	for _, text := range []string{"93.184.215.14", "2606:2800:21f::1", "64:ff9b::5db8:d70e"} {
		public := netip.MustParseAddr(text)
		require.NoError(t, egress.Policy{}.Permit(public, true, true), text)
		require.NoError(t, egress.Policy{}.Permit(public, false, false), text)
		require.ErrorIs(t, egress.Policy{}.Permit(public, true, false), egress.ErrPlainHTTP, text)
	}
	office := egress.Policy{Allowed: []netip.Prefix{netip.MustParsePrefix("10.1.0.0/16")}}
	require.NoError(t, office.Permit(netip.MustParseAddr("::ffff:10.1.2.3"), true, false))
	require.Error(t, office.Permit(netip.MustParseAddr("10.2.0.1"), true, true))
}

func TestCheckURLRefusesWhatCouldNeverBeReached(t *testing.T) {
	policy := egress.Policy{TestLoopback: true}
	for _, url := range []string{"", "shop.example/x", "ftp://shop.example", "https://", "https://a:b@shop.example", "http://shop.example", "https://LOCALHOST./x", "https://[::1]/", "https://10.0.0.1"} {
		require.Error(t, policy.CheckURL(url, true), url)
	}
	require.NoError(t, policy.CheckURL("https://shop.example/hooks?a=1", true))
	require.NoError(t, policy.CheckURL("http://localhost:3000/hooks", false))
}

func serve(t *testing.T, handler http.HandlerFunc) (*egress.Client, string) {
	server, client := httptest.NewServer(handler), egress.New(egress.Policy{TestLoopback: true})
	t.Cleanup(server.Close)
	t.Cleanup(client.Close)
	return client, strings.Replace(server.URL, "127.0.0.1", "localhost", 1)
}

func TestEachSecretVerifiesWithTheStandardLibrary(t *testing.T) {
	var (
		header http.Header
		body   []byte
	)
	client, url := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		header = r.Header
		body, _ = io.ReadAll(r.Body)
	})
	secrets := []egress.Secret{egress.NewSecret(), egress.NewSecret(), egress.NewSecret()}
	_, err := client.Post(t.Context(), egress.Request{URL: url, ID: "evt_1", Body: []byte(`{"a":"é"}`), Secrets: secrets[:2]})
	require.NoError(t, err)
	for i, secret := range secrets {
		verifier, err := standardwebhooks.NewWebhook(secret.Reveal())
		require.NoError(t, err)
		require.Equal(t, i < 2, verifier.Verify(body, header) == nil)
	}
}

func TestLiveMerchantCannotUseATestMerchantsConnection(t *testing.T) {
	var calls atomic.Int32
	client, url := serve(t, func(http.ResponseWriter, *http.Request) { calls.Add(1) })
	_, err := client.Post(t.Context(), egress.Request{URL: url})
	require.NoError(t, err)
	_, err = client.Post(t.Context(), egress.Request{URL: url, Live: true})
	require.ErrorIs(t, err, egress.ErrPrivateAddress)
	require.NotContains(t, err.Error(), "127.0.0.1")
	require.EqualValues(t, 1, calls.Load())
}

func TestOnePostIsOneRequest(t *testing.T) {
	var calls atomic.Int32
	client, url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		calls.Add(1)
		switch r.URL.Path {
		case "/moved":
			http.Redirect(w, r, "/", http.StatusTemporaryRedirect)
		case "/drop":
			panic(http.ErrAbortHandler)
		case "/long":
			_, _ = w.Write(make([]byte, 1<<20))
		case "/silent":
			<-r.Context().Done()
		}
	})
	reply, err := client.Post(t.Context(), egress.Request{URL: url + "/moved"})
	require.NoError(t, err)
	require.Equal(t, http.StatusTemporaryRedirect, reply.Status)
	_, err = client.Post(t.Context(), egress.Request{URL: url + "/drop", Header: http.Header{"Idempotency-Key": {"k"}}})
	require.Error(t, err)
	require.EqualValues(t, 2, calls.Load())

	reply, err = client.Post(t.Context(), egress.Request{URL: url + "/long", ReplyBytes: 10})
	require.NoError(t, err)
	require.True(t, reply.Truncated)
	require.Len(t, reply.Body, 10)
	_, err = client.Post(t.Context(), egress.Request{URL: url + "/silent", Timeout: 20 * time.Millisecond})
	require.EqualError(t, err, "no reply in time")
}
