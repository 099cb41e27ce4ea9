package api

// SagaServices are what the saga routes call.
type SagaServices struct{}

func (s *Server) sagaRoutes() {}
