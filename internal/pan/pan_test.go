package pan

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCardNumbersAreFoundAndOtherNumbersLeftAlone(t *testing.T) {
	for _, card := range []string{"4242424242424242", "5555 5555 5555 4444", "3782-822463-10005", "2223003122003222", "30569309025904"} {
		require.Equal(t, "card: [card number].", Redact("card: "+card+"."))
		require.True(t, Is(card), card)
	}
	for _, other := range []string{"4242424242424241", "0.4242424242424242", "1798908557440", "20270102164917", "tok_4242424242424242x", "+49 30 1234 5678 9012"} {
		require.False(t, In(other), other)
	}
	require.True(t, Is("4222222222222"), "a payment method is never any other number")
}
