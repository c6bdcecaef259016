package hot

import (
	"context"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// Namespaces lists those that have any key, with one read for each.
func Namespaces(ctx context.Context, client *clientv3.Client) (names []string, err error) {
	c := conn{client: client}
	for from := allStores; ; {
		resp, err := c.txn(ctx, nil,
			clientv3.OpGet(from, clientv3.WithRange(clientv3.GetPrefixRangeEnd(allStores)), clientv3.WithKeysOnly(), clientv3.WithLimit(1)))
		if err != nil {
			return nil, err
		}
		kv := first(resp.Responses[0])
		if kv == nil {
			return names, nil
		}
		name, _, ok := strings.Cut(string(kv.Key[len(allStores):]), "/")
		if from = string(kv.Key) + "\x00"; ok {
			names, from = append(names, name), clientv3.GetPrefixRangeEnd(Prefix(name))
		}
	}
}
