package main

import (
	"log/slog"
	"os"
)

// logFlags is embedded by the commands that keep running.
type logFlags struct {
	LogLevel  slog.Level `default:"info" help:"debug (a line for each request), info, warn or error."`
	LogFormat string     `default:"text" enum:"text,json" help:"text or json."`
}

func (f logFlags) startLogging() {
	options := &slog.HandlerOptions{Level: f.LogLevel}
	var handler slog.Handler = slog.NewTextHandler(os.Stderr, options)
	if f.LogFormat == "json" {
		handler = slog.NewJSONHandler(os.Stderr, options)
	}
	slog.SetDefault(slog.New(handler))
}
