package store

import (
	"context"
	"math"
	"time"

	"github.com/idem/idem/store/internal/observe"
)

// scrapeTimeout bounds each read of etcd that a scrape makes.
const scrapeTimeout = 2 * time.Second

func (r *Runner) gauges() []observe.Gauge {
	p := r.process
	count := func(of func() int) func() float64 { return func() float64 { return float64(of()) } }
	flows := func(state string, of func() int) observe.Gauge {
		return observe.Gauge{
			Name: "idem_flows", Help: "Unfinished flows in the whole store, dead letters aside. 0 except in the process that has the recovery job.",
			Labels: map[string]string{"state": state}, Value: count(of),
		}
	}
	return []observe.Gauge{
		observe.BuildInfo(p.cfg.Version, FormatVersion),
		{Name: "idem_taking_new_keys", Help: "0 while this process lacks a lease or room, or disagrees with the store, and so refuses new keys.", Value: oneIf(r.takesNewKeys)},
		{Name: "idem_upstream_down", Help: "1 while this process holds new keys back because the upstream fails its probe.", Value: oneIf(p.upstreams.Down)},
		{Name: "idem_breakers_open", Help: "Pairs of a tenant and a route whose new keys this process's breakers refuse.", Value: count(p.upstreams.OpenBreakers)},
		{Name: "idem_dead_letters", Help: "Open IN_DOUBT records in the whole store. NaN if etcd can't be read.", Value: p.fromEtcd(p.countDeadLetters)},
		{Name: "idem_oldest_dead_letter_age_seconds", Help: "Age of the oldest dead letter in the whole store. NaN if etcd can't be read.", Value: p.fromEtcd(p.oldestDeadLetter)},
		{Name: "idem_events_waiting", Help: "Events that no receiver has taken yet, in the whole store. NaN if etcd can't be read.", Value: p.fromEtcd(p.countEvents)},
		{Name: "idem_open_attempts", Help: "Attempts that this process has claimed and not yet stored.", Value: count(p.limits.Attempts.Count)},
		{Name: "idem_remote_claims", Help: "Open claims that this process has granted to work that runs elsewhere.", Value: count(p.limits.Claims.Count)},
		{Name: "idem_waiters", Help: "Duplicates waiting in this process.", Value: count(p.limits.Waiters.Count)},
		flows("running", func() int { return p.backlog.Count().Running }),
		flows("suspended", func() int { return p.backlog.Count().Suspended }),
		{
			Name: "idem_flow_overdue_seconds", Help: "The longest that a flow has been due with nothing resuming it. 0 except in the process that has the recovery job.",
			Value: func() float64 { return p.backlog.Count().Overdue.Seconds() },
		},
		{Name: "idem_etcd_quota_used_ratio", Help: "Share of etcd's quota in use. New keys are refused from 0.8.", Value: p.monitor.Used},
		{Name: "idem_hot_window_seconds", Help: "How long a finished record now stays in etcd. It shrinks as etcd fills.", Value: func() float64 { return p.mover.Window().Seconds() }},
		{Name: "idem_disk_used_ratio", Help: "Share of the fullest disk with the store's files that is in use or reserved. New keys are refused from 1.", Value: p.monitor.Disk.Used},
		{Name: "idem_damaged_values", Help: "Damaged values that this process's background check could not repair.", Value: p.scrubber.Damaged},
		{Name: "idem_repaired_values", Help: "Damaged values that this process's background check has repaired.", Value: p.scrubber.Repaired},
		{Name: "idem_archive_lag_seconds", Help: "Age of the oldest record that this process finished and the archive lacks.", Value: p.monitor.Lag},
		{Name: "idem_replica_lag_seconds", Help: "For how long this process's replica has lacked what the archive has.", Value: p.monitor.ReplicaLag},
		{Name: "idem_tenants_over_share", Help: "Tenants whose new keys wait or are refused because they are past their share.", Value: count(p.shares.OverShare)},
		{
			Name: "idem_distrusted_routes", Help: `Routes on which a fencing reconciler's "no effect" is not believed.`,
			Value: count(func() int { return len(p.pair.Settings.Current().Distrusted) }),
		},
	}
}

func oneIf(holds func() bool) func() float64 {
	return func() float64 {
		if holds() {
			return 1
		}
		return 0
	}
}

// takesNewKeys shows a refusal that no counter would, since a process that is not ready gets
// no requests.
func (r *Runner) takesNewKeys() bool {
	p := r.process
	_, err := p.owner.Term()
	return err == nil && r.Ready() == nil && p.monitor.Admit(p.pair.Settings.Current()) == nil
}

// fromEtcd gives NaN for a read that fails.
func (p *process) fromEtcd(read func(context.Context) (float64, error)) func() float64 {
	return func() float64 {
		ctx, cancel := context.WithTimeout(p.life, scrapeTimeout)
		defer cancel()
		value, err := read(ctx)
		if err != nil {
			return math.NaN()
		}
		return value
	}
}

func (p *process) countDeadLetters(ctx context.Context) (float64, error) {
	n, err := p.store.reader.CountLetters(ctx)
	return float64(n), err
}

func (p *process) oldestDeadLetter(ctx context.Context) (float64, error) {
	age, err := p.store.reader.OldestLetter(ctx)
	return age.Seconds(), err
}

func (p *process) countEvents(ctx context.Context) (float64, error) {
	if !p.pair.Settings.Current().Events {
		return 0, nil
	}
	n, err := p.pair.Hot.Events.Count(ctx)
	return float64(n), err
}
