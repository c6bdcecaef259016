//go:build unix

package checkout

import (
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/flow"
	"github.com/idem/idem/store/sqlconn"
	"github.com/idem/idem/store/sqltx"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/pgtest"
	"github.com/idem/idem/store/storetest/testenv"
	"github.com/idem/idem/test/proc"
)

// points are those that a first run passes, in their order.
func points() (all []point) {
	for _, step := range steps {
		for _, place := range []string{before, begun, uncommitted, unrecorded, after} {
			if place != uncommitted || inSQL[step] {
				all = append(all, point{place, step})
			}
		}
	}
	return all
}

// unbegun is the one point at which an order has begun no step.
var unbegun = point{before, steps[0]}

func oneAtEachPoint() (plans [][]point) {
	for _, p := range points() {
		plans = append(plans, []point{p})
	}
	return plans
}

func TestSIGKILL(t *testing.T) {
	s := newScene(t, oneAtEachPoint())
	s.reach(1).Kill()
	s.finish()
	s.requireEveryEffectOnce()
}

func TestSIGSTOPPastTheLease(t *testing.T) {
	s := newScene(t, oneAtEachPoint())
	paused := s.reach(1)
	paused.Signal(t, syscall.SIGSTOP)
	s.finish()
	s.release()
	paused.Signal(t, syscall.SIGCONT)
	paused.AwaitOutput(t, "every call has returned")
	s.requireEveryEffectOnce()
}

// Each resumer is killed after its look-up, or at one of the points that follow the first crash.
func TestTheResumerIsKilledToo(t *testing.T) {
	var plans [][]point
	all := points()
	for i, first := range all[1:] {
		from := i + 1
		if first.place != before && first.place != after {
			plans = append(plans, []point{first, {lookedUp, first.step}})
		}
		if first.place == unrecorded {
			from++ // That effect does not come again.
		}
		for _, second := range all[from:min(from+3, len(all))] {
			plans = append(plans, []point{first, second})
		}
	}
	s := newScene(t, plans)
	s.reach(1).Kill()
	s.reach(2).Kill()
	s.finish()
	s.requireEveryEffectOnce()
}

// scene is the store, the database and the provider, none of which is ever disturbed.
type scene struct {
	*testing.T
	env  *storetest.Env
	db   *sql.DB
	shop *shop
	// plans has the points at which each order is held, one after another.
	plans    map[string][]point
	released chan struct{}
	release  func()
	survivor *flow.Flow[string, []string]

	mu sync.Mutex
	// holds counts how often each order has been held.
	holds map[string]int
	// effects has the ids that the provider gave, by order and step, and byKey the latest by key.
	effects map[[2]string][]string
	byKey   map[string]string
}

func newScene(t *testing.T, plans [][]point) *scene {
	t.Parallel()
	s := &scene{
		T: t, env: storetest.NewEnv(t), plans: map[string][]point{}, released: make(chan struct{}),
		holds: map[string]int{}, effects: map[[2]string][]string{}, byKey: map[string]string{},
	}
	for _, plan := range plans {
		s.plans[fmt.Sprint(plan)] = plan
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/at", s.hold)
	mux.HandleFunc("/do", s.perform)
	mux.HandleFunc("/find", s.find)
	provider := httptest.NewServer(mux)
	s.release = sync.OnceFunc(func() { close(s.released) })
	t.Cleanup(func() { s.release(); provider.Close() })

	s.env.Open() // It creates the store.
	s.shop = &shop{DataDir: s.env.Dir(), Database: pgtest.Start(t).NewDatabase(t), Provider: provider.URL, Orders: slices.Collect(maps.Keys(s.plans))}
	var err error
	s.db, err = sqlconn.Open(s.shop.Database)
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.db.Close() })
	require.NoError(t, sqltx.New(s.db, sqltx.Postgres, sqltx.Config{}).CreateTable(t.Context()))
	pgtest.Exec(t, s.shop.Database, "CREATE TABLE entries (id serial, name text, step text)")
	return s
}

func (s *scene) hold(w http.ResponseWriter, r *http.Request) {
	order := r.FormValue("order")
	s.mu.Lock()
	left := s.plans[order][s.holds[order]:]
	holds := len(left) > 0 && left[0].String() == r.FormValue("point")
	if holds {
		s.holds[order]++
	}
	s.mu.Unlock()
	if holds {
		<-s.released
		_, _ = fmt.Fprint(w, "held")
	}
}

// perform acts on every request, whatever its key. Its only defence is to refuse one that has
// expired. A provider without that could be reached by a paused process after any wait.
func (s *scene) perform(w http.ResponseWriter, r *http.Request) {
	expires, err := time.Parse(time.RFC3339Nano, r.FormValue("expires"))
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil || time.Now().After(expires) {
		w.WriteHeader(http.StatusGatewayTimeout)
		return
	}
	effect := [2]string{r.FormValue("order"), r.FormValue("step")}
	id := fmt.Sprintf("%s %d", effect, len(s.effects[effect]))
	s.effects[effect], s.byKey[r.FormValue("key")] = append(s.effects[effect], id), id
	_, _ = fmt.Fprint(w, id)
}

func (s *scene) find(w http.ResponseWriter, r *http.Request) {
	key := r.FormValue("key")
	s.mu.Lock()
	defer s.mu.Unlock()
	_, _ = fmt.Fprint(w, s.byKey[key])
}

// reach starts a process, and returns once every order has been held so many times. Only the
// first process places the orders.
func (s *scene) reach(holds int) *proc.Process {
	plan, err := json.Marshal(s.shop)
	require.NoError(s, err)
	s.shop.Orders = nil
	self, err := os.Executable()
	require.NoError(s, err)
	process := proc.Command{Path: self, Env: []string{childVar + "=" + string(plan)}}.Start(s.T)
	for order := range s.plans {
		testenv.Await(s, func() bool {
			s.mu.Lock()
			defer s.mu.Unlock()
			return s.holds[order] >= holds
		}, order)
	}
	return process
}

// finish starts an instance that nobody calls, and waits until no order is open.
func (s *scene) finish() {
	runner := s.env.Start()
	survivor, db, err := s.shop.register(runner)
	require.NoError(s, err)
	s.Cleanup(func() { _ = db.Close() })
	s.survivor = survivor
	for order, plan := range s.plans {
		testenv.Await(s, func() bool {
			r, err := runner.Store().Get(s.Context(), survivor.ID(order))
			require.NotEqual(s, store.InDoubt, r.State, "%s needs an operator: %s", order, r.Cause)
			if plan[0] == unbegun {
				return errors.Is(err, store.ErrNotFound)
			}
			return r.State == store.Completed
		}, order)
	}
}

// books returns the ids of all of an order's effects, in the order of its steps.
func (s *scene) books(order string) (ids []string) {
	for _, step := range steps {
		var rows string
		require.NoError(s, s.db.QueryRow("SELECT coalesce(json_agg(id::text), '[]') FROM entries WHERE name = $1 AND step = $2", order, step).Scan(&rows))
		var booked []string
		require.NoError(s, json.Unmarshal([]byte(rows), &booked))
		s.mu.Lock()
		ids = slices.Concat(ids, booked, s.effects[[2]string{order, step}])
		s.mu.Unlock()
	}
	return ids
}

func (s *scene) requireEveryEffectOnce() {
	for order, plan := range s.plans {
		effects := s.books(order)
		if plan[0] == unbegun {
			assert.Empty(s, effects, order)
			continue
		}
		assert.Len(s, effects, len(steps), order)
		receipt, err := s.survivor.Run(s.Context(), order, order)
		require.NoError(s, err, order)
		assert.Equal(s, effects, receipt, order)
		assert.Equal(s, effects, s.books(order), "%s: the retry had an effect", order)
	}
	s.Logf("%d orders", len(s.plans))
}
