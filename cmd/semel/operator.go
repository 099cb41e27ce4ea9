package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/semel/semel/internal/app"
	"github.com/semel/semel/internal/console"
	"github.com/semel/semel/internal/operators"
)

func init() {
	register[operatorCommand](groupSetUp, "operator", "Manage who may sign in to the console.")
}

type operatorCommand struct {
	Add    operatorAdd    `cmd:"" help:"Add an operator, and print a link that signs in once."`
	Link   operatorLink   `cmd:"" help:"Print a new link. Using it sets a new password, and ends the operator's other sessions."`
	Set    operatorSet    `cmd:"" help:"Change an operator's role."`
	Remove operatorRemove `cmd:"" help:"Remove an operator, who is signed out at once."`
	List   operatorList   `cmd:"" help:"List operators."`
}

type linkFlags struct {
	Name      string        `arg:"" help:"The operator's name or email address."`
	ValidFor  time.Duration `default:"24h" help:"How long the link works, up to 168h."`
	PublicURL string        `default:"http://127.0.0.1:8080" placeholder:"URL" help:"Where browsers reach Semel (default: http://127.0.0.1:8080)."`
	databaseFlags
	outputFlags
}

func (f linkFlags) print(ctx context.Context, issue func(*operators.Registry) (operators.Link, error)) error {
	return f.with(ctx, func(a *app.App) error {
		link, err := issue(operators.New(a.Store))
		if err != nil {
			return err
		}
		shown := struct {
			URL       string    `json:"url"`
			ExpiresAt time.Time `json:"expires_at"`
		}{console.LinkURL(f.PublicURL, link), link.ExpiresAt}
		return show(f.outputFlags, shown, func(w io.Writer) {
			fmt.Fprintf(w, "This link signs %s in once, until %s:\n\n  %s\n", f.Name, shown.ExpiresAt.Format(time.RFC3339), shown.URL)
		})
	})
}

type roleFlags struct {
	Role operators.Role `required:"" enum:"viewer,operator" placeholder:"viewer|operator" help:"A viewer sees everything, and changes nothing."`
}

type operatorAdd struct {
	linkFlags
	roleFlags
}

func (c *operatorAdd) Run(ctx context.Context) error {
	return c.print(ctx, func(r *operators.Registry) (operators.Link, error) {
		return r.Add(operator(), c.Name, c.Role, c.ValidFor)
	})
}

type operatorLink struct{ linkFlags }

func (c *operatorLink) Run(ctx context.Context) error {
	return c.print(ctx, func(r *operators.Registry) (operators.Link, error) { return r.NewLink(operator(), c.Name, c.ValidFor) })
}

type staffFlags struct {
	databaseFlags
	outputFlags
}

// listAfter applies change, and lists the operators as they then stand.
func (f staffFlags) listAfter(ctx context.Context, change func(*operators.Registry) error) error {
	return f.with(ctx, func(a *app.App) error {
		registry := operators.New(a.Store)
		if err := change(registry); err != nil {
			return err
		}
		all, err := registry.List(ctx)
		if err != nil {
			return err
		}
		return show(f.outputFlags, all, func(w io.Writer) {
			fmt.Fprintln(w, "NAME\tROLE\tPASSWORD\tLAST SIGN-IN")
			for _, o := range all {
				last := "never"
				if o.SignedInAt != nil {
					last = o.SignedInAt.UTC().Format(time.RFC3339)
				}
				fmt.Fprintf(w, "%s\t%s\t%t\t%s\n", o.Name, o.Role, o.HasPassword, last)
			}
		})
	})
}

type operatorList struct{ staffFlags }

func (c *operatorList) Run(ctx context.Context) error {
	return c.listAfter(ctx, func(*operators.Registry) error { return nil })
}

type operatorSet struct {
	Name string `arg:"" help:"The operator's name."`
	roleFlags
	staffFlags
}

func (c *operatorSet) Run(ctx context.Context) error {
	return c.listAfter(ctx, func(r *operators.Registry) error { return r.SetRole(operator(), c.Name, c.Role) })
}

type operatorRemove struct {
	Name string `arg:"" help:"The operator's name."`
	staffFlags
}

func (c *operatorRemove) Run(ctx context.Context) error {
	return c.listAfter(ctx, func(r *operators.Registry) error { return r.Remove(operator(), c.Name) })
}
