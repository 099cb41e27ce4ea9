package app

// BooksConfig holds the flags of serve that concern books.
type BooksConfig struct{}

func (a *App) wireBooks() error { return nil }
