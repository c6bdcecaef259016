package hot

import (
	"encoding/hex"
	"slices"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/internal/txn"
)

// widest leaves out each span whose ids another one has.
func widest(spans []state.Span) []state.Span {
	if len(spans) == 1 {
		return spans
	}
	var kept []state.Span
	for _, twins := range []bool{true, false} {
		for _, span := range spans {
			if span.Twins == twins && !slices.ContainsFunc(kept, func(k state.Span) bool { return k.Covers(span.ID) }) {
				kept = append(kept, span)
			}
		}
	}
	return kept
}

// kinPrefix starts the keys, under a prefix, of a span that has twins.
func kinPrefix(prefix string, span state.Span) string {
	return prefix + hex.EncodeToString(span.ID.KeyPrefix())
}

// clearSince holds if a single id has no key, or if none of a range's keys was written after
// a version.
func clearSince(prefix string, span state.Span, since state.Version) txn.Cmp {
	if !span.Twins {
		return unchanged(recordKey(prefix, span.ID), state.Absent)
	}
	return unchangedSince(kinPrefix(prefix, span), since)
}

// unchangedSince holds if no key with a prefix was written after a version.
func unchangedSince(prefix string, since state.Version) txn.Cmp {
	return txn.NoneModifiedAfter(prefix, int64(since))
}

func getSpan(prefix string, span state.Span) txn.Op {
	if !span.Twins {
		return txn.Get(recordKey(prefix, span.ID))
	}
	kin := kinPrefix(prefix, span)
	return txn.GetRange(kin, txn.End(kin), state.MaxKin)
}
