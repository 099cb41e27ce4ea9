package app

// EventsConfig holds the flags of serve that concern events.
type EventsConfig struct{}

func (a *App) wireEvents() error { return nil }
