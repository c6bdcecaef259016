package keyapi

import (
	"net/http"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/idem/idem/server/api"
	"github.com/idem/idem/store/storetest"
)

func (c caller) status(key, tenant string) reply {
	query := url.Values{"endpoint": {endpoint}, "key": {key}}
	if tenant != "" {
		query.Set("tenant", tenant)
	}
	return c.send(http.MethodGet, "/v1/status?"+query.Encode(), "")
}

func (c caller) cancel(key string) reply {
	return c.post("/v1/cancel", object{"endpoint": endpoint, "key": key})
}

func TestStatusFollowsAKeyAndLeadsToItsResult(t *testing.T) {
	t.Parallel()
	c := serve(t, storetest.New(t), api.Config{})
	free := c.status("k", "")
	assert.Equal(t, "FREE", free.State)
	assert.Equal(t, free.ID, c.claim("first", nil).ID)
	assert.Equal(t, "PROCESSING", c.status("k", "").State)
	assert.Equal(t, "PROCESSING", c.cancel("k").State)
	c.finish(free.ID, "first", pending)
	assert.Equal(t, "IN_DOUBT", c.cancel("k").State)
	c.finish(free.ID, "first", executed)

	done := c.status("k", "")
	assert.Equal(t, "COMPLETED", done.State)
	assert.Equal(t, http.StatusCreated, done.Status)
	assert.Equal(t, done, c.cancel("k"))
	assert.Equal(t, "ch_1", c.get(done.ID).Body)

	assert.Equal(t, done, c.as("root-token").status("k", "acme"))
	assert.Equal(t, "FREE", c.as("globex-token").status("k", "").State)
	assert.Equal(t, "UNKNOWN_TENANT", c.as("globex-token").status("k", "acme").Code)
	assert.Equal(t, "UNKNOWN_TENANT", c.as("root-token").status("k", "").Code)
	assert.Equal(t, "MISSING_IDEMPOTENCY_KEY", c.status("", "").Code)
}

func TestACancelledKeyNeverRuns(t *testing.T) {
	t.Parallel()
	c := serve(t, storetest.New(t), api.Config{})
	cancelled := c.cancel("k")
	assert.Equal(t, "CANCELLED", cancelled.State)
	assert.Equal(t, cancelled, c.cancel("k"), "a repeat")
	assert.Equal(t, "KEY_CANCELLED", c.claim("first", nil).Code)
	assert.Equal(t, "KEY_CANCELLED", c.claim("first", object{"flow": "checkout"}).Code)
	assert.Equal(t, http.StatusCreated, c.as("globex-token").claim("first", nil).HTTP)
}

func TestLabelsComeFromTheClaimAndTheFinish(t *testing.T) {
	t.Parallel()
	c := serve(t, storetest.New(t), api.Config{})
	id := c.claim("first", object{"labels": object{"order": 1042, "cart": object{}}}).ID
	c.finish(id, "first", executed.with(object{"labels": object{"charge": "ch_1"}}))
	assert.Equal(t, map[string]string{"order": "1042", "charge": "ch_1"}, c.get(id).Labels)
}
