// Package testbrowser drives a headless Chromium for tests.
package testbrowser

import (
	"cmp"
	"context"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/testenv"
)

// patience is generous, because no test asserts a timing.
const patience = 60 * time.Second

// Browser is one Chromium with an empty profile. Its tabs share their cookies.
type Browser struct{ ctx context.Context }

// Start runs the chromium on PATH, or the program that SEMEL_TEST_BROWSER names, until the test ends.
func Start(t testing.TB) *Browser {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(testenv.Need(t, cmp.Or(os.Getenv("SEMEL_TEST_BROWSER"), "chromium"))),
		chromedp.DisableGPU, chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		// Pages may reach only this machine.
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"),
		// Chromium does not start as root with its sandbox on.
		chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.WindowSize(1280, 900), chromedp.WSURLReadTimeout(patience),
	)
	allocator, stop := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stop)
	ctx, cancel := chromedp.NewContext(allocator)
	t.Cleanup(cancel)
	require.NoError(t, chromedp.Do(ctx))
	return &Browser{ctx}
}

// Tab is one page. Its methods take CSS selectors, and fail the test if what they wait for does not come.
type Tab struct {
	t testing.TB
	// Context is the tab's, for chromedp's own functions.
	Context context.Context
	// Close closes the tab. It also runs when the test ends.
	Close func()
}

// Open loads a URL in a new tab.
func (b *Browser) Open(t testing.TB, url string) *Tab {
	t.Helper()
	ctx, cancel := chromedp.NewContext(b.ctx)
	t.Cleanup(cancel)
	require.NoError(t, chromedp.Do(ctx))
	tab := &Tab{t: t, Context: ctx, Close: cancel}
	tab.Go(url)
	return tab
}

// Run runs chromedp actions.
func (tab *Tab) Run(actions ...chromedp.Action[chromedp.Void]) {
	tab.t.Helper()
	for _, action := range actions {
		Read(tab, action)
	}
}

// Read runs a chromedp action, and returns its result.
func Read[Result any](tab *Tab, action chromedp.Action[Result]) Result {
	tab.t.Helper()
	result, err := try(tab, action)
	require.NoError(tab.t, err)
	return result
}

func try[Result any](tab *Tab, action chromedp.Action[Result]) (Result, error) {
	ctx, cancel := context.WithTimeout(tab.Context, patience)
	defer cancel()
	return chromedp.Run(ctx, action)
}

// Go loads a URL.
func (tab *Tab) Go(url string) {
	tab.t.Helper()
	tab.Run(chromedp.Navigate(url))
}

// Reload loads the page again.
func (tab *Tab) Reload() {
	tab.t.Helper()
	tab.Run(chromedp.Reload())
}

// Click clicks an element once it is visible.
func (tab *Tab) Click(selector string) {
	tab.t.Helper()
	tab.Await(selector, "")
	tab.Run(chromedp.Click(chromedp.CSS(selector)))
}

// Type types into a field.
func (tab *Tab) Type(selector, text string) {
	tab.t.Helper()
	tab.Run(chromedp.SendKeys(chromedp.CSS(selector), text))
}

// Await waits, across navigations, until an element's text holds want, and returns all of its text.
func (tab *Tab) Await(selector, want string) string {
	tab.t.Helper()
	script := "document.readyState === 'complete' ? document.querySelector(" + strconv.Quote(selector) + ").innerText : missing"
	for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		// The script throws while the page is loading or lacks the element.
		text, err := try(tab, chromedp.Evaluate[string](script))
		if err == nil && strings.Contains(text, want) {
			return text
		}
		if time.Now().After(deadline) {
			text, _ = try(tab, chromedp.Evaluate[string]("document.body.innerText"))
			tab.t.Fatalf("gave up waiting for %q in %s (%v); the page says:\n%s", want, selector, err, text)
		}
	}
}

// URL is the page's address.
func (tab *Tab) URL() string {
	tab.t.Helper()
	return Read(tab, chromedp.Location())
}

// Screenshot saves the whole page as a PNG.
func (tab *Tab) Screenshot(path string) {
	tab.t.Helper()
	require.NoError(tab.t, os.WriteFile(path, Read(tab, chromedp.FullScreenshot(100)), 0o600))
}
