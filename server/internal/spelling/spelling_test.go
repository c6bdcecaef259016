package spelling

import (
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// FuzzReadings checks that each reading of a path has a spelling of its own, and that dots resolve as in path.Clean.
func FuzzReadings(f *testing.F) {
	for _, seed := range []string{"/v1//charges/./x/../", "//host/a;b=c/%2e%2E/%252f", `/a\b%5Cc%00d%3Fe/%zz/ſ.json`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, escaped string) {
		for _, reading := range Readings(escaped) {
			require.True(t, slices.Equal(reading, Split(Join(reading))), "%q", reading)
			require.Equal(t, Fold(reading), Fold(Split(Fold(reading))))
		}
		if !strings.Contains(escaped, "%") {
			require.Equal(t, path.Clean("/"+escaped), "/"+strings.Join(ResolveDots(Split(escaped)), "/"))
		}
	})
}
