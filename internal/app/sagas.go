package app

// SagasConfig holds the flags of serve that concern sagas.
type SagasConfig struct{}

func (a *App) wireSagas() error { return nil }
