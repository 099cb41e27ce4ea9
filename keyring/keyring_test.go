package keyring

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func mustParse(t *testing.T, keys string) *Ring {
	t.Helper()
	ring, err := Parse(keys)
	require.NoError(t, err)
	return ring
}

func TestRotationKeepsOldValuesReadable(t *testing.T) {
	old, fresh, row := Generate(), Generate(), []byte("row 1")
	sealed := mustParse(t, old).Seal([]byte("secret"), row)
	require.NotContains(t, string(sealed), "secret")

	both := mustParse(t, fresh+", "+old)
	plain, err := both.Open(sealed, row)
	require.NoError(t, err)
	require.Equal(t, "secret", string(plain))

	_, err = mustParse(t, old).Open(both.Seal(plain, row), row)
	require.ErrorIs(t, err, ErrUnknownKey, "the first key encrypts")
	_, err = both.Open(sealed, []byte("row 2"))
	require.ErrorIs(t, err, ErrCorrupt)
	_, err = both.Open(sealed[:9], row)
	require.ErrorIs(t, err, ErrCorrupt)
}

func TestABadKeyIsNamedButNotQuoted(t *testing.T) {
	_, err := Parse(Generate() + ",c2hvcnQ=")
	require.ErrorContains(t, err, "key 2")
	require.NotContains(t, err.Error(), "c2hvcnQ")
}
