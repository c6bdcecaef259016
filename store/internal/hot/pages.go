package hot

import (
	"context"
	"fmt"
	"iter"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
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
	opts = append([]clientv3.OpOption{clientv3.WithRange(clientv3.GetPrefixRangeEnd(prefix)), clientv3.WithLimit(pageSize)}, opts...)
	return func(yield func(*mvccpb.KeyValue, error) bool) {
		for from := prefix; ; {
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
	return func(yield func(*mvccpb.KeyValue, error) bool) {
		var walk func(slice string) bool
		walk = func(slice string) bool {
			n, err := c.count(ctx, slice)
			if err != nil {
				yield(nil, err)
				return false
			}
			if n > sliceSize && len(slice)-len(prefix) < maxSliceDigits {
				for _, digit := range hexDigits {
					if !walk(slice + string(digit)) {
						return false
					}
				}
				return true
			}
			for kv, err := range c.pages(ctx, slice, opts...) {
				if !yield(kv, err) || err != nil {
					return false
				}
			}
			return true
		}
		walk(prefix)
	}
}
