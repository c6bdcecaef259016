package hot

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store/internal/txn"
)

// Bounds of a scan.
const (
	scanTimeout = 10 * time.Second // for one page
	pageSize    = 256
	// etcd walks a whole range to count it, whatever the limit, so a range with more
	// than sliceSize keys is split by the next hex digit of the id.
	sliceSize      = 4096
	maxSliceDigits = 4
	hexDigits      = "0123456789abcdef"
)

func (c *conn) get(ctx context.Context, key string, opts ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	ctx, cancel := call(ctx, scanTimeout)
	defer cancel()
	resp, err := c.client.Get(ctx, key, opts...)
	if err != nil {
		return nil, fmt.Errorf("etcd: %w", err)
	}
	return resp, nil
}

func (c *conn) count(ctx context.Context, prefix string) (int64, error) {
	resp, err := c.get(ctx, prefix, clientv3.WithPrefix(), clientv3.WithCountOnly())
	if err != nil {
		return 0, err
	}
	return resp.Count, nil
}

// pages streams a small range in key order. Each page is current when it is read,
// so compaction can't break a scan, and a key that exists throughout is seen.
func (c *conn) pages(ctx context.Context, prefix string, opts ...clientv3.OpOption) iter.Seq2[*mvccpb.KeyValue, error] {
	return c.pagesAfter(ctx, prefix, "", opts...)
}

// pagesAfter is pages for the keys that come after one, which may be empty.
func (c *conn) pagesAfter(ctx context.Context, prefix, key string, opts ...clientv3.OpOption) iter.Seq2[*mvccpb.KeyValue, error] {
	opts = append([]clientv3.OpOption{clientv3.WithRange(txn.End(prefix)), clientv3.WithLimit(pageSize)}, opts...)
	return func(yield func(*mvccpb.KeyValue, error) bool) {
		for from := max(prefix, key+"\x00"); ; {
			resp, err := c.get(ctx, from, opts...)
			if err != nil {
				yield(nil, err)
				return
			}
			for _, kv := range resp.Kvs {
				if !yield(kv, nil) {
					return
				}
			}
			if !resp.More {
				return
			}
			from = string(resp.Kvs[len(resp.Kvs)-1].Key) + "\x00"
		}
	}
}

// scan is pages for a range of ids of any size.
func (c *conn) scan(ctx context.Context, prefix string, opts ...clientv3.OpOption) iter.Seq2[*mvccpb.KeyValue, error] {
	return c.sliced(ctx, prefix, "", func(digits string) iter.Seq2[*mvccpb.KeyValue, error] { return c.pages(ctx, prefix+digits, opts...) })
}

// sliced splits the ids that start with some digits into slices that have few keys under
// prefix, and streams what read gives for each.
func (c *conn) sliced(ctx context.Context, prefix, digits string, read func(digits string) iter.Seq2[*mvccpb.KeyValue, error]) iter.Seq2[*mvccpb.KeyValue, error] {
	return func(yield func(*mvccpb.KeyValue, error) bool) {
		var walk func(digits string) bool
		walk = func(digits string) bool {
			if len(digits) < maxSliceDigits {
				n, err := c.count(ctx, prefix+digits)
				if err != nil {
					yield(nil, err)
					return false
				}
				if n > sliceSize {
					return !strings.ContainsFunc(hexDigits, func(digit rune) bool { return !walk(digits + string(digit)) })
				}
			}
			for kv, err := range read(digits) {
				if !yield(kv, err) || err != nil {
					return false
				}
			}
			return true
		}
		walk(digits)
	}
}

// unfinished streams the running records and the dead letters whose ids start with some
// digits. A record moves both ways between the two prefixes, so two scans in a row could
// miss it. Each page therefore reads the same ids under both, at one instant.
func (c *conn) unfinished(ctx context.Context, digits string) iter.Seq2[*mvccpb.KeyValue, error] {
	return c.sliced(ctx, c.keys.letters, digits, func(digits string) iter.Seq2[*mvccpb.KeyValue, error] {
		return func(yield func(*mvccpb.KeyValue, error) bool) {
			for from := digits; ; {
				page, last, err := c.unfinishedPage(ctx, digits, from)
				if err != nil {
					yield(nil, err)
					return
				}
				if slices.ContainsFunc(page, func(kv *mvccpb.KeyValue) bool { return !yield(kv, nil) }) || last == "" {
					return
				}
				from = last + "\x00"
			}
		}
	})
}

// unfinishedPage also returns the last id that it covers, or "" if it covers all the rest.
func (c *conn) unfinishedPage(ctx context.Context, digits, from string) (page []*mvccpb.KeyValue, last string, err error) {
	get := func(prefix string) txn.Op {
		return txn.GetRange(prefix+from, txn.End(prefix+digits), pageSize)
	}
	ctx, cancel := call(ctx, scanTimeout)
	defer cancel()
	resp, err := txn.Send(ctx, c.client.KV, nil, []txn.Op{get(c.keys.open), get(c.keys.letters)})
	if err != nil {
		return nil, "", fmt.Errorf("etcd: %w", err)
	}
	name := func(kv *mvccpb.KeyValue) string {
		_, rest, _ := bytes.Cut(kv.Key[len(c.keys.root):], []byte("/"))
		return string(rest)
	}
	for _, op := range resp.Responses {
		got := op.GetResponseRange()
		if page = append(page, got.Kvs...); got.More && (last == "" || name(page[len(page)-1]) < last) {
			last = name(page[len(page)-1])
		}
	}
	page = slices.DeleteFunc(page, func(kv *mvccpb.KeyValue) bool { return last != "" && name(kv) > last })
	slices.SortFunc(page, func(a, b *mvccpb.KeyValue) int { return strings.Compare(name(a), name(b)) })
	return page, last, nil
}
