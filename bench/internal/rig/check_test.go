package rig

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestARunIsVoidIfAPaymentIsLostUnchargedOrChargedTwice(t *testing.T) {
	type counts = map[string]int
	acknowledged := []string{"a"}
	require.NoError(t, compare(acknowledged, counts{"a": 1}, counts{"a": 1, "unanswered": 1}))
	require.ErrorContains(t, compare(acknowledged, counts{}, counts{"a": 1}), "0 stored")
	require.ErrorContains(t, compare(acknowledged, counts{"a": 1}, counts{}), "0 captures")
	require.ErrorContains(t, compare(acknowledged, counts{"a": 1}, counts{"a": 2}), "2 captures")
	require.ErrorContains(t, compare(acknowledged, counts{"a": 1}, counts{"a": 1, "unanswered": 2}), "captured 2 times")
}
