package saga

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// steps reads words such as "url", "undoable", "charge" and "url:pivot". A capture takes the first authorization.
func steps(words string) (read []Step) {
	hold := ""
	for n, word := range strings.Fields(words) {
		what, kind, _ := strings.Cut(word, ":")
		step := Step{Name: fmt.Sprint("s", n), Type: Type(what), Kind: Kind(kind)}
		switch what {
		case "undoable":
			step.Type, step.CompensateURL = HTTP, "undo"
		case "url":
			step.Type = HTTP
		case "capture":
			step.Captures = hold
		default:
			step.Order = &Order{ID: step.Name}
			if hold == "" && step.Type == Authorize {
				hold = step.Name
			}
		}
		read = append(read, step)
	}
	return read
}

func TestKindsThatAreLeftOutAreInferred(t *testing.T) {
	for words, want := range map[string]string{
		"undoable authorize undoable capture url": "[compensable compensable compensable pivot retriable]",
		"undoable undoable":                       "[compensable compensable]",
		"url url":                                 "[pivot retriable]",
		"url:read_only charge url:read_only":      "[read_only pivot read_only]",
		"charge charge":                           "[compensable pivot]",
		"charge undoable":                         "[compensable compensable]",
		"authorize url:pivot capture":             "[compensable pivot retriable]",
		"undoable url:retriable":                  "[compensable retriable]",
	} {
		d, err := Define(nil, steps(words))
		require.NoError(t, err, words)
		var kinds []Kind
		for _, step := range d.Steps {
			kinds = append(kinds, step.Kind)
		}
		require.Equal(t, want, fmt.Sprint(kinds), words)
	}
}

func TestUnsafeDefinitionsAreRefused(t *testing.T) {
	for words, reason := range map[string]string{
		"url:pivot url:pivot":       "second pivot",
		"url:pivot charge":          "second pivot",
		"url:retriable charge":      "comes before it",
		"url charge":                "cannot be undone",
		"url:pivot undoable":        "comes after the pivot",
		"url:retriable authorize":   "comes after the retriable",
		"url:compensable":           "needs a compensate_url",
		"undoable:pivot":            "would never be called",
		"charge:read_only":          "moves money",
		"charge:retriable":          "can be declined",
		"capture authorize":         "earlier authorize step",
		"authorize capture capture": "the same authorization",
	} {
		_, err := Define(nil, steps(words))
		require.ErrorContains(t, err, reason, words)
	}
	twins := steps("authorize charge")
	twins[1].Order.ID = twins[0].Order.ID
	_, err := Define(nil, twins)
	require.ErrorContains(t, err, "same order_id")
	twins[1].Name = twins[0].Name
	_, err = Define(nil, twins)
	require.ErrorContains(t, err, "name of two steps")
}
