package protocol

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRandomKey(t *testing.T) {
	for key, want := range map[string]bool{
		"7c9e6679-7425-40de-944b-e07fc1f90ae7":           true,
		"order:7C9E6679-7425-40DE-944B-E07FC1F90AE7:pay": true,
		"7c9e6679742540de944be07fc1f90ae7":               true,
		"01ARZ3NDEKTSV4RRFFQ69G5FAV":                     true,
		"payment_abcdefghijklmno1":                       true,
		"paymen_abcdefghijklmno1":                        false, // 23 characters
		"payments_bcdefghijklmno1":                       false, // 15 in a row
		"1_abcdefghijklmnopqrstuvwxyz":                   false, // no digit in the run
		"7c9e6679-7425-40de-944b-e07fc1f90aeg":           false,
		"order-1042":                                     false,
		"subscription-renewal-2026-12-31-customer-1042":  false,
	} {
		assert.Equal(t, want, RandomKey(key), key)
	}
}
