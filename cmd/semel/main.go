// Command semel takes each payment exactly once. This package holds flags and wiring only.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	_ "time/tzdata" // Statements name their time zones, and a small image has none.

	"github.com/alecthomas/kong"
)

// commands is filled by the file of each command.
var commands []kong.Option

// register adds a top-level command. Its Run method may take a context.Context, which ends on SIGINT or SIGTERM.
func register[Command any](group, name, help string) {
	commands = append(commands, kong.DynamicCommand(name, help, group, new(Command)))
}

// The headings of --help.
const (
	groupRun     = "Run"
	groupSetUp   = "Set up"
	groupOperate = "Operate"
	groupBooks   = "Books"
)

// exitError ends the program with a status other than 1. Without a cause it prints nothing.
type exitError struct {
	status int
	cause  error
}

func (e exitError) Error() string { return fmt.Sprint(e.cause) }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends the process at once.
	context.AfterFunc(ctx, stop)

	parser := kong.Must(&struct{}{}, append(commands,
		kong.Name("semel"),
		kong.Description("Semel takes each payment exactly once, and can prove it."),
		kong.DefaultEnvars("SEMEL"),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, NoExpandSubcommands: true}),
		kong.BindTo(ctx, (*context.Context)(nil)),
	)...)
	args := os.Args[1:]
	if len(args) == 0 {
		args = []string{"--help"}
	}
	command, err := parser.Parse(args)
	if err != nil {
		fail(exitError{status: 2, cause: fmt.Errorf("%w; see semel --help", err)})
	}
	if err := command.Run(); err != nil {
		fail(err)
	}
}

func fail(err error) {
	exit := exitError{status: 1, cause: err}
	errors.As(err, &exit)
	if exit.cause != nil {
		fmt.Fprintln(os.Stderr, "semel:", exit.cause)
	}
	os.Exit(exit.status)
}
