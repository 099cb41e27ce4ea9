//go:build tools

package keep

import (
	_ "github.com/gofiber/fiber/v3/middleware/idempotency"
	_ "github.com/gofiber/storage/redis/v3"
	_ "github.com/twmb/franz-go/pkg/kadm"
	_ "github.com/twmb/franz-go/pkg/kgo"
)
