package hot

import (
	"encoding/hex"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store/internal/state"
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
func clearSince(prefix string, span state.Span, since state.Version) clientv3.Cmp {
	if !span.Twins {
		return unchanged(recordKey(prefix, span.ID), state.Absent)
	}
	return unchangedSince(kinPrefix(prefix, span), since)
}

// unchangedSince holds if no key with a prefix was written after a version. A comparison of a
// range holds if it does for each key in it.
func unchangedSince(prefix string, since state.Version) clientv3.Cmp {
	c := unchanged(prefix, since+1)
	c.GetCompare().Result, c.GetCompare().RangeEnd = pb.Compare_LESS, []byte(clientv3.GetPrefixRangeEnd(prefix))
	return c
}

func getSpan(prefix string, span state.Span) clientv3.Op {
	if !span.Twins {
		return clientv3.OpGet(recordKey(prefix, span.ID))
	}
	return clientv3.OpGet(kinPrefix(prefix, span), clientv3.WithPrefix(), clientv3.WithLimit(state.MaxKin))
}
