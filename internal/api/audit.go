package api

import (
	"context"

	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/store"
)

func (s *Server) auditRoutes() {
	get(s, route{id: "list-audit-records", path: "/v1/audit", tag: "Audit", summary: "Read the audit log, oldest first"}, s.listAudit)
}

func (s *Server) listAudit(ctx context.Context, c *call, in *struct {
	Paging
	Subject string `query:"subject" maxLength:"64" doc:"Only records about the object with this id."`
},
) (list[store.AuditRecord], error) {
	filter := store.AuditFilter{From: in.From, To: in.To, Limit: in.Limit + 1}
	var err error
	if filter.After, err = in.cursor(); err == nil {
		filter.Subject, err = parseSubject(in.Subject)
	}
	if err != nil {
		return list[store.AuditRecord]{}, err
	}
	records, err := s.Store.AuditRecords(ctx, c.merchant.Number, filter)
	return page(records, in.Limit, asIs), err
}

// parseSubject reads a subject filter: an id of any kind, or nothing.
func parseSubject(text string) (id.ID, error) {
	if text == "" {
		return id.ID{}, nil
	}
	subject, err := id.ParseAny(text)
	if err != nil {
		return subject, invalid("subject", "not an id")
	}
	return subject, nil
}
