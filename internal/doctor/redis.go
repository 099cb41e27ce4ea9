package doctor

import (
	"context"

	"github.com/redis/rueidis"
)

// Redis checks the cache at url. Nothing about it fails, since every answer is right without it.
func Redis(ctx context.Context, url string) []Finding {
	c := check{name: "redis"}
	const fix = "Correct SEMEL_REDIS_URL, or start Redis. Until then PostgreSQL answers everything."
	options, err := rueidis.ParseURL(url)
	if err != nil {
		c.add(Warn, fix, "the URL is not valid") // The error would quote its password.
		return c.findings
	}
	options.DisableCache, options.DisableRetry = true, true
	client, err := rueidis.NewClient(options)
	if err == nil {
		defer client.Close()
		err = client.Do(ctx, client.B().Ping().Build()).Error()
	}
	if err != nil {
		c.add(Warn, fix, "no answer: %v", err)
		return c.findings
	}
	// Managed services turn CONFIG off, and set both of these themselves.
	settings, _ := client.Do(ctx, client.B().ConfigGet().Parameter("maxmemory*").Build()).AsStrMap()
	if settings["maxmemory"] == "0" {
		c.add(Warn, "Set maxmemory; see docs/deployment.md.", "maxmemory is not set, so the cache can take all of the machine's memory")
	}
	if settings["maxmemory-policy"] == "noeviction" {
		c.add(Warn, "Set maxmemory-policy to allkeys-lru.", "it evicts nothing, so once full it caches nothing new")
	}
	return c.orElse("reachable")
}
