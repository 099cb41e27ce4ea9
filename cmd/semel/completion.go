package main

import (
	"fmt"

	"github.com/alecthomas/kong"
	"github.com/willabides/kongplete"
)

func init() {
	register[completionCommand](groupSetUp, "completion", "Print the script that completes commands and flags in a shell.")
}

// Each script runs "semel completion" again, with the line typed so far in COMP_LINE.
var completionScripts = map[string]string{
	"bash": `_semel() { COMPREPLY=($(COMP_LINE=${COMP_LINE:0:COMP_POINT} semel completion bash)); }
complete -o default -F _semel semel`,
	"zsh": `#compdef semel
_semel() {
  local -a found=($(COMP_LINE="${words[1,CURRENT]}" semel completion zsh))
  if (( $#found )); then compadd -a found; else _files; fi
}
if [[ $funcstack[1] == _semel ]]; then _semel; else compdef _semel semel; fi`,
	"fish": `complete -c semel -a '(COMP_LINE=(commandline -cp) semel completion fish)'`,
}

type completionCommand struct {
	Shell string `arg:"" enum:"bash,zsh,fish" help:"One of ${enum}."`
}

func (*completionCommand) Help() string {
	return "Load it from the shell's start-up file:\n\n" +
		"    source <(semel completion bash)\n    source <(semel completion zsh)\n    semel completion fish | source"
}

func (c *completionCommand) Run(parsed *kong.Context) error {
	kongplete.Complete(parsed.Kong) // If a shell is asking, this answers and exits.
	_, err := fmt.Println(completionScripts[c.Shell])
	return err
}
