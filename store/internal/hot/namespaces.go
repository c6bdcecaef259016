package hot

import (
	"context"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store/internal/txn"
)

// Namespaces lists those that have any key, with one read for each.
func Namespaces(ctx context.Context, client *clientv3.Client) (names []string, err error) {
	c := conn{client: client}
	for from := allStores; ; {
		resp, err := c.txn(ctx, nil, txn.FirstKey(from, txn.End(allStores)))
		if err != nil {
			return nil, err
		}
		kv := first(resp.Responses[0])
		if kv == nil {
			return names, nil
		}
		name, _, ok := strings.Cut(string(kv.Key[len(allStores):]), "/")
		if from = string(kv.Key) + "\x00"; ok {
			names, from = append(names, name), txn.End(Prefix(name))
		}
	}
}
