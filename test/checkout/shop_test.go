//go:build unix

package checkout

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/url"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/archive"
	"github.com/idem/idem/store/embedded"
	"github.com/idem/idem/store/flow"
	"github.com/idem/idem/store/sqlconn"
	"github.com/idem/idem/store/sqltx"
)

const (
	childVar = "IDEM_CHECKOUT_CHILD"
	leaseTTL = 2 * time.Second
	// within is how long the provider may take over a step.
	within = 3 * time.Second
)

var (
	steps = []string{"reserve", "authorise", "book", "pay out", "send receipt"}
	inSQL = map[string]bool{"reserve": true, "book": true}
)

// The places in a step at which a process can be held.
const (
	before      = "before"
	lookedUp    = "after the look-up of"
	begun       = "at the start of"
	uncommitted = "before the commit of"
	unrecorded  = "after the effect of"
	after       = "after"
)

type point struct{ place, step string }

func (p point) String() string { return p.place + " " + p.step }

// shop is the service. All that it knows of the test is that it reports each point.
type shop struct {
	DataDir, Database, Provider string
	// Orders are those that it places when it starts.
	Orders []string

	// held has the orders that have been held in this process.
	held sync.Map
}

func TestMain(m *testing.M) {
	if plan := os.Getenv(childVar); plan != "" {
		s := &shop{}
		if err := errors.Join(json.Unmarshal([]byte(plan), s), s.serve()); err != nil {
			log.Fatal(err)
		}
	}
	os.Exit(m.Run())
}

// serve runs until the process is killed.
func (s *shop) serve() error {
	ctx := context.Background()
	client, err := embedded.Dial(s.DataDir)
	if err != nil {
		return err
	}
	cold, err := archive.OpenSQLite(embedded.ArchivePath(s.DataDir, store.DefaultNamespace))
	if err != nil {
		return err
	}
	opened, err := store.Open(ctx, client, cold, store.Config{})
	if err != nil {
		return err
	}
	runner, err := opened.Start(ctx, store.RunnerConfig{LeaseTTL: leaseTTL})
	if err != nil {
		return err
	}
	checkout, _, err := s.register(runner)
	if err != nil {
		return err
	}
	var callers sync.WaitGroup
	for _, order := range s.Orders {
		callers.Go(func() {
			// On a busy machine an order may fail before its point. After that, nobody asks again.
			for held := false; !held; time.Sleep(100 * time.Millisecond) {
				_, err := checkout.Run(ctx, order, order)
				_, held = s.held.Load(order)
				held = held || err == nil
			}
		})
	}
	callers.Wait()
	fmt.Println("every call has returned")
	select {}
}

func (s *shop) register(runner *store.Runner) (*flow.Flow[string, []string], io.Closer, error) {
	db, err := sqlconn.Open(s.Database)
	if err != nil {
		return nil, nil, err
	}
	db.SetMaxOpenConns(25)
	effects := sqltx.New(db, sqltx.Postgres, sqltx.Config{})
	checkout, err := flow.New(runner, "checkout", func(r *flow.Run, order string) (receipt []string, err error) {
		for _, step := range steps {
			at := func(place string) { s.report(order, point{place, step}) }
			at(before)
			var result string
			if inSQL[step] {
				result, err = flow.TxStep(r, step, watched{effects, at}, book(order, step, at))
			} else {
				result, err = flow.Step(r, step, s.ask(order, step, at), flow.Lookup(s.find(at)), flow.Within(within))
			}
			if err != nil {
				return nil, err
			}
			receipt = append(receipt, result)
			at(after)
		}
		return receipt, nil
	}, flow.MaxExecution(10*time.Minute))
	return checkout, db, err
}

func book(order, step string, at func(string)) func(context.Context, sqltx.Tx) (string, error) {
	return func(ctx context.Context, tx sqltx.Tx) (id string, err error) {
		at(begun)
		err = tx.QueryRowContext(ctx, "INSERT INTO entries (name, step) VALUES ($1, $2) RETURNING id::text", order, step).Scan(&id)
		at(uncommitted)
		return id, err
	}
}

// watched has the points of a database that lie outside a transaction.
type watched struct {
	*sqltx.Effects[sqltx.Tx]
	at func(string)
}

func (w watched) RunStep(ctx context.Context, work func(context.Context, sqltx.Tx) (store.Response, error)) (store.Verdict, error) {
	defer w.at(unrecorded)
	return w.Effects.RunStep(ctx, work)
}

func (w watched) Reconciler() store.Reconciler {
	r := w.Effects.Reconciler()
	ask := r.Ask
	r.Ask = func(ctx context.Context, letter store.Record) (store.Verdict, error) {
		defer w.at(lookedUp)
		return ask(ctx, letter)
	}
	return r
}

// ask sends the step's deadline along, and is otherwise deaf to it, as a process that was
// paused in mid-request is.
func (s *shop) ask(order, step string, at func(string)) func(context.Context, string) (string, error) {
	return func(ctx context.Context, key string) (string, error) {
		at(begun)
		defer at(unrecorded)
		deadline, _ := ctx.Deadline()
		return s.call("/do", url.Values{"order": {order}, "step": {step}, "key": {key}, "expires": {deadline.Format(time.RFC3339Nano)}})
	}
}

func (s *shop) find(at func(string)) func(context.Context, string) (string, bool, error) {
	return func(_ context.Context, key string) (string, bool, error) {
		defer at(lookedUp)
		id, err := s.call("/find", url.Values{"key": {key}})
		return id, id != "", err
	}
}

// report returns when the test lets the order go on.
func (s *shop) report(order string, p point) {
	if answer, _ := s.call("/at", url.Values{"order": {order}, "point": {p.String()}}); answer != "" {
		s.held.Store(order, true)
	}
}

func (s *shop) call(path string, form url.Values) (string, error) {
	resp, err := http.PostForm(s.Provider+path, form)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if resp.StatusCode != http.StatusOK {
		return "", errors.New(resp.Status)
	}
	return string(body), err
}
