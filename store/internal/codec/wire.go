package codec

import (
	"fmt"
	"iter"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/idem/idem/store/record"
)

func appendBytes[T ~string | ~[]byte](b []byte, n protowire.Number, v T) []byte {
	b = protowire.AppendTag(b, n, protowire.BytesType)
	return append(protowire.AppendVarint(b, uint64(len(v))), v...)
}

// appendSome, appendInt, appendBool and appendTime leave a zero value out.
func appendSome[T ~string | ~[]byte](b []byte, n protowire.Number, v T) []byte {
	if len(v) == 0 {
		return b
	}
	return appendBytes(b, n, v)
}

func appendInt(b []byte, n protowire.Number, v int64) []byte {
	if v == 0 {
		return b
	}
	return protowire.AppendVarint(protowire.AppendTag(b, n, protowire.VarintType), uint64(v))
}

func appendBool(b []byte, n protowire.Number, v bool) []byte {
	return appendInt(b, n, int64(protowire.EncodeBool(v)))
}

func appendTime(b []byte, n protowire.Number, t time.Time) []byte {
	if t.IsZero() {
		return b
	}
	return appendInt(b, n, t.UnixMicro())
}

type field struct {
	number protowire.Number
	int    int64
	bytes  []byte
	// raw is the whole field, with its tag.
	raw []byte
}

func (f field) time() time.Time { return time.UnixMicro(f.int).UTC() }

// fields walks a message, and sets *err if it is damaged.
func fields(b []byte, err *error) iter.Seq[field] {
	return func(yield func(field) bool) {
		for len(b) > 0 {
			number, kind, tag := protowire.ConsumeTag(b)
			f, size := field{number: number}, -1
			if tag > 0 && kind == protowire.VarintType {
				var v uint64
				v, size = protowire.ConsumeVarint(b[tag:])
				f.int = int64(v)
			} else if tag > 0 && kind == protowire.BytesType {
				f.bytes, size = protowire.ConsumeBytes(b[tag:])
			} else if tag > 0 {
				size = protowire.ConsumeFieldValue(number, kind, b[tag:])
			}
			if size < 0 {
				*err = fmt.Errorf("%w: a field is cut short", record.ErrDamaged)
				return
			}
			if f.raw, b = b[:tag+size], b[tag+size:]; !yield(f) {
				return
			}
		}
	}
}
