package api

// BookServices are what the ledger and reconciliation routes call.
type BookServices struct{}

func (s *Server) bookRoutes() {}
