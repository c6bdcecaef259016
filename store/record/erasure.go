package record

import (
	"fmt"
	"strings"
)

// Erasure says which records to erase: exactly one of ID, Tenant and Label is set.
type Erasure struct {
	ID     ID
	Tenant string
	Label  Label
	// By, Authenticated and Reason are as in a Resolution. They are kept for ever, so they
	// should not name the person whose data it is.
	By, Authenticated, Reason string
	// DryRun only counts.
	DryRun bool
}

// Check returns what is wrong with the erasure.
func (e Erasure) Check() error {
	chosen := 0
	for _, set := range []bool{e.ID != ID{}, e.Tenant != "", e.Label.Name != ""} {
		if set {
			chosen++
		}
	}
	switch {
	case chosen != 1:
		return fmt.Errorf("%w: an erasure is of one id, one tenant or one label", ErrInvalid)
	case !e.DryRun && strings.TrimSpace(e.Reason) == "" || len(e.Reason) > MaxReason:
		return fmt.Errorf("%w: an erasure needs a reason, of up to %d bytes", ErrInvalid, MaxReason)
	}
	return nil
}

// Erased is what an erasure has done, or in a dry run would do.
type Erased struct {
	// Records counts keys, freed ones too.
	Records int `json:"erased"`
	// Open has the records that were left, since they are still needed to settle their payments.
	Open []ID `json:"open"`
	// Damaged has those that were left, since a value of theirs can't be read until a check has repaired it.
	Damaged []ID `json:"damaged,omitempty"`
}
