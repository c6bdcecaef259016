package tenant

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/idem/idem/server/internal/jsonbody"
)

const (
	// keysFresh is the age at which keys are fetched again, in the background.
	keysFresh = time.Minute
	// keysMaxAge is how long keys are believed while the key server is down. Past
	// it nothing verifies, since one of them may have been withdrawn.
	keysMaxAge = 10 * time.Minute
	// fetchGap spaces fetches, so that forged tokens can't flood the key server.
	fetchGap = 500 * time.Millisecond
	// maxKeySet bounds the key server's answer, in bytes.
	maxKeySet = 1 << 20
)

// keySet caches the issuer's public keys. The usual libraries' caches would trust
// them for ever in an outage, and can't tell an outage from a bad token.
type keySet struct {
	url    string
	client *http.Client
	log    *slog.Logger

	latest    atomic.Pointer[fetchedKeys]
	flight    singleflight.Group
	lastFetch time.Time // used only inside the flight
}

type fetchedKeys struct {
	signingKeys
	at time.Time
}

// cached returns the keys at hand, or nil if there are none to believe.
func (k *keySet) cached() *fetchedKeys {
	keys := k.latest.Load()
	if keys == nil || time.Since(keys.at) > keysMaxAge {
		return nil
	}
	if time.Since(keys.at) > keysFresh {
		k.start()
	}
	return keys
}

// refresh waits for the next fetch.
func (k *keySet) refresh(ctx context.Context) (*fetchedKeys, error) {
	select {
	case result := <-k.start():
		return k.latest.Load(), result.Err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (k *keySet) start() <-chan singleflight.Result {
	return k.flight.DoChan("", func() (any, error) {
		time.Sleep(fetchGap - time.Since(k.lastFetch))
		k.lastFetch = time.Now()
		keys, err := k.fetch()
		if err != nil {
			k.log.Error("cannot fetch the JWT signing keys", "error", err)
			return nil, err
		}
		k.latest.Store(&fetchedKeys{signingKeys: keys, at: k.lastFetch})
		return nil, nil
	})
}

func (k *keySet) fetch() (signingKeys, error) {
	resp, err := k.client.Get(k.url)
	if err != nil {
		return nil, errors.Unwrap(err) // the wrapper quotes the URL, which may hold a credential
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the key server answered %d, not 200", resp.StatusCode)
	}
	var published struct {
		Keys []json.RawMessage `json:"keys"`
	}
	body, err := io.ReadAll(http.MaxBytesReader(nil, resp.Body, maxKeySet))
	if err == nil {
		err = jsonbody.Decode(body, &published)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the key set: %w", err)
	}
	var usable []signingKey
	for _, raw := range published.Keys {
		// RFC 7517 has readers skip the keys that they don't understand.
		if key, ok := parseSigningKey(raw); ok {
			usable = append(usable, key)
		}
	}
	if len(usable) == 0 {
		return nil, errors.New("the key set has no public signing key")
	}
	return usable, nil
}
