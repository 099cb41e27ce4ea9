package id

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestIDsSortByTimeAndChildrenFollowTheirParent(t *testing.T) {
	now := time.Date(2027, 1, 2, 3, 4, 5, 0, time.UTC)
	first, later := New(now), New(now.Add(time.Millisecond))
	require.Equal(t, now, first.Time())
	require.IsIncreasing(t, []string{
		Event.Format(first), Event.Format(first.Child(1, 9)), Event.Format(first.Child(2, 0)),
		Event.Format(first.LastChild()), Event.Format(later),
	})
	parent, n := first.Child(7, 3).Parent()
	require.Equal(t, first, parent)
	require.EqualValues(t, 7, n)
}

func TestParseAcceptsOnlyWhatFormatWrote(t *testing.T) {
	made := New(time.Now())
	parsed, err := Payment.Parse(Payment.Format(made))
	require.NoError(t, err)
	require.Equal(t, made, parsed)
	for _, text := range []string{"", "pay_", Refund.Format(made), Payment.Format(made)[4:], Payment.Format(made) + "\n"} {
		_, err := Payment.Parse(text)
		require.Error(t, err, text)
	}
}
