package dial

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
)

const (
	// maxFirstAnswer is how long Dial goes on trying members that are all down.
	maxFirstAnswer = connectTimeout + probeTimeout
	// stragglerWait is how long Dial waits for the other members after one is fit for use.
	stragglerWait = 300 * time.Millisecond
	// settleTime is how long a nearer member must have been well before calls go back to it.
	settleTime = 2 * time.Second
	// nearerBy keeps noise from moving calls between members at one distance.
	nearerBy = 3 * time.Millisecond
)

var errOtherCluster = errors.New("it belongs to another etcd cluster")

// member is what the latest probe found out about one endpoint.
type member struct {
	report
	since time.Time // when its health last changed
}

// router decides which member the client uses. One goroutine at a time runs it.
type router struct {
	logger  *slog.Logger
	conns   conns
	reports chan report
	members []*member
	current *member
	cluster uint64 // that of the first member used
}

func newRouter(life context.Context, urls []*url.URL, creds credentials.TransportCredentials, logger *slog.Logger) *router {
	r := &router{logger: logger, reports: make(chan report)}
	for _, u := range urls {
		r.members = append(r.members, &member{report: report{url: u}})
		go (&prober{url: u, creds: creds}).run(life, r.reports)
	}
	return r
}

func (r *router) record(news report) {
	m := r.members[slices.IndexFunc(r.members, func(m *member) bool { return m.url == news.url })]
	if r.cluster != 0 && news.cluster != 0 && news.cluster != r.cluster {
		// Each cluster has its own records, so moving to another could run a key a second
		// time.
		if !errors.Is(m.cause, errOtherCluster) {
			r.logger.Error("an etcd endpoint belongs to another cluster", "endpoint", m.url.String())
		}
		news.health, news.cause = down, errOtherCluster
	}
	if news.health != m.health {
		m.since = time.Now()
	}
	m.report = news
}

func (r *router) best() *member {
	return slices.MinFunc(r.members, func(a, b *member) int {
		return cmp.Or(cmp.Compare(b.health, a.health), cmp.Compare(a.rtt, b.rtt))
	})
}

// pickFirst sets current, from the first reports.
func (r *router) pickFirst(ctx context.Context) error {
	deadline := time.NewTimer(maxFirstAnswer)
	defer deadline.Stop()
	for waiting, usable := true, false; waiting; {
		select {
		case news := <-r.reports:
			r.record(news)
			if news.health > down && !usable {
				usable = true
				deadline.Reset(stragglerWait)
			}
			waiting = !usable || slices.ContainsFunc(r.members, func(m *member) bool { return m.health == unknown })
		case <-deadline.C:
			waiting = false
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", r.unreachable(), context.Cause(ctx))
		}
	}
	if r.current = r.best(); r.current.health <= down {
		return r.unreachable()
	}
	r.cluster = r.current.cluster
	for _, m := range r.members {
		if m.cluster != 0 && m.cluster != r.cluster {
			return fmt.Errorf("%w: %s and %s belong to different etcd clusters", ErrConfig, r.current.url, m.url)
		}
	}
	return nil
}

func (r *router) unreachable() error {
	causes := make([]string, len(r.members))
	for i, m := range r.members {
		causes[i] = m.url.String() + ": " + describe(m.cause)
	}
	return fmt.Errorf("no etcd member answered; check the URLs, http or https, and the certificates (%s)", strings.Join(causes, "; "))
}

// describe takes gRPC's wrapping off an error.
func describe(err error) string {
	if err == nil {
		return "no answer"
	}
	text := status.Convert(err).Message()
	if _, inner, ok := strings.Cut(text, "desc = "); ok {
		text = strings.TrimPrefix(strings.Trim(inner, `"`), "transport: ")
	}
	return text
}

// steer keeps client on the right member until life ends.
func (r *router) steer(life context.Context, client *clientv3.Client) {
	for {
		select {
		case news := <-r.reports:
			r.record(news)
		case <-life.Done():
			return
		}
		if next := r.best(); next.health > r.current.health {
			r.logger.Warn("moving to another etcd member", "from", r.current.url.String(), "to", next.url.String(), "cause", describe(r.current.cause))
			r.use(client, next)
		} else if next.health == quorate && time.Since(next.since) >= settleTime && next.rtt*3/2+nearerBy < r.current.rtt {
			r.logger.Info("moving to a nearer etcd member", "from", r.current.url.String(), "to", next.url.String())
			r.use(client, next)
		}
		// A watch stays on its member when calls move to a nearer one. If that member is now
		// less healthy than the current one, closing its connections makes the watch move too.
		for _, m := range r.members {
			if m.health < r.current.health {
				r.conns.cut(m.url.Host)
			}
		}
	}
}

func (r *router) use(client *clientv3.Client, m *member) {
	r.current = m
	client.SetEndpoints(m.url.String())
}
