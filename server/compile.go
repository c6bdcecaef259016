package server

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/idem/idem/server/internal/fingerprint"
	"github.com/idem/idem/server/internal/identity"
	"github.com/idem/idem/server/internal/labels"
	"github.com/idem/idem/server/internal/tenancy"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// A request needs room for its body as sent, decompressed, and twice more while it
// is fingerprinted, within the part of MaxBuffered that large requests may use.
const (
	minBodiesBuffered     = 5
	defaultBodiesBuffered = 8
	largestMaxBody        = 1 << 30
)

// mistake reports an error in one of the route's fields.
func (rt *route) mistake(field string, err error) error {
	if err == nil {
		return nil
	}
	return &ConfigError{Route: rt.index, Pattern: rt.Pattern, Field: field, Err: err}
}

// compile checks c, fills in its defaults and builds its routes.
func compile(c Config, tenant TenantFunc) (*policy, error) {
	c.State = cmp.Or(c.State, &State{})
	c.MaxBody = cmp.Or(c.MaxBody, DefaultMaxBody)
	c.MaxBuffered = cmp.Or(c.MaxBuffered, max(DefaultMaxBuffered, defaultBodiesBuffered*c.MaxBody))
	c.ClientTimeout = cmp.Or(c.ClientTimeout, DefaultClientTimeout)
	c.Breaker.Failures = cmp.Or(c.Breaker.Failures, DefaultBreakerFailures)
	c.Breaker.Cooldown = cmp.Or(c.Breaker.Cooldown, DefaultBreakerCooldown)

	fallback := &route{index: -1, Route: Route{Tenant: tenant, FreeStatuses: c.FreeStatuses, DoubtStatuses: c.DoubtStatuses, FinalStatuses: c.FinalStatuses}}
	_, modeErr := parseMode(cmp.Or(c.DefaultMode, Required))
	if err := cmp.Or(
		fallback.mistake("DefaultMode", modeErr),
		fallback.mistake("MaxBody", unless(c.MaxBody > 0 && c.MaxBody <= largestMaxBody, "must be from 1 byte to 1 GiB")),
		fallback.mistake("MaxBuffered", unless(c.MaxBuffered >= minBodiesBuffered*c.MaxBody,
			"must be at least %d times the largest body, which is %d bytes", minBodiesBuffered, c.MaxBody)),
		fallback.mistake("ClientTimeout", notNegative(c.ClientTimeout)),
		fallback.mistake("Breaker.Failures", notNegative(c.Breaker.Failures)),
		fallback.mistake("Breaker.Cooldown", notNegative(c.Breaker.Cooldown)),
		fallback.mistake("Reconciler", unless(c.Reconciler != Rerun, routeOnly, c.Reconciler)),
		fallback.mistake("CORSOrigins", checkOrigins(c.CORSOrigins)),
		fallback.compile(c),
	); err != nil {
		return nil, err
	}

	p := &policy{config: c, scheme: identity.NewScheme(fallback.level, tenant), routes: []*route{fallback}}
	if err := fallback.compileSelfService(c, p.scheme.Rules()[0], tenant); err != nil {
		return nil, err
	}
	for i, settings := range c.Routes {
		rt := &route{Route: settings, index: i}
		if rt.Tenant == nil && rt.Webhook {
			rt.Tenant = tenancy.Single.Tenant
		} else if rt.Tenant == nil {
			rt.Tenant = tenant
		}
		if err := cmp.Or(rt.compile(c), rt.join(p.scheme)); err != nil {
			return nil, err
		}
		if err := rt.compileSelfService(c, p.scheme.Rules()[i+1], tenant); err != nil {
			return nil, err
		}
		own := rt.outcomes
		if rt.outcomes = maps.Clone(fallback.outcomes); rt.Webhook {
			rt.outcomes = webhookOutcomes(fallback.outcomes)
		}
		maps.Copy(rt.outcomes, own)
		p.routes = append(p.routes, rt)
	}
	return p, nil
}

const routeOnly = "only a route can ask for %q, since it is safe only for handlers that were written for it"

func (rt *route) compile(c Config) error {
	wait := *cmp.Or(rt.Wait, c.Wait, new(store.DefaultWait))
	rt.Wait = &wait
	rt.MaxExecution = cmp.Or(rt.MaxExecution, c.MaxExecution, store.DefaultMaxExecution)
	rt.NoFingerprint = rt.NoFingerprint || rt.Webhook
	var ignoreErr, labelsErr error
	rt.labels, labelsErr = labels.Parse(rt.Labels)
	rt.ignore, ignoreErr = fingerprint.NewFields(rt.IgnoreFields)
	return cmp.Or(
		rt.compileMode(c.DefaultMode),
		rt.mistake("IgnoreFields", ignoreErr),
		rt.mistake("Labels", labelsErr),
		rt.mistake("KeyField", unless(rt.KeyField == "" || len(rt.KeyFields) == 0, "give KeyField or KeyFields, not both")),
		rt.mistake("FinalStatuses", rt.checkWebhookStatuses()),
		rt.compileStatuses(),
		rt.mistake("Wait", notNegative(wait)),
		rt.mistake("MaxExecution", notNegative(rt.MaxExecution)),
		rt.compileReconciler(c.Reconciler),
	)
}

// compileSelfService lets Config.SelfService reach only the routes on which a caller can name
// its own key and nobody else's. main is the middleware's tenant function.
func (rt *route) compileSelfService(c Config, rule *identity.Rule, main TenantFunc) error {
	own := tenancy.Of(rt.Tenant)
	public := own.Rule == tenancy.Single.Rule && tenancy.Of(main).Rule != own.Rule
	rt.SelfService = cmp.Or(rt.SelfService, new(c.SelfService && !rt.Webhook && !rule.JoinsKey() && !public))
	if !*rt.SelfService || rt.level < identity.Optional {
		return nil
	}
	return rt.mistake("SelfService", cmp.Or(
		unless(!own.Rotates, "the tenant rule api-key verifies nobody, and would call a rotated credential's payment free: use the rule auth or jwt"),
		unless(!rt.Webhook, "on a webhook's route, anyone could cancel an event before it arrives"),
		unless(!rule.JoinsKey(), "a caller can't name a key that is made of several fields"),
	))
}

func (rt *route) compileMode(fallback Mode) (err error) {
	if rt.level, err = parseMode(cmp.Or(rt.Mode, fallback, Required)); err != nil {
		return rt.mistake("Mode", err)
	}
	return rt.mistake("Mode", unless(rt.index < 0 || rt.Mode != "" || rt.level != identity.Off,
		"the default mode is off, so this route would protect nothing: give it a mode"))
}

func parseMode(mode Mode) (identity.Level, error) {
	i := slices.Index([]Mode{Off, Observe, Optional, Required}, Mode(strings.ToLower(string(mode))))
	return identity.Level(i), unless(i >= 0, "unknown mode %q: use required, optional, observe or off", mode)
}

// join adds to a scheme the settings on which the route's ids depend.
func (rt *route) join(scheme *identity.Scheme) error {
	fields := slices.Clone(rt.KeyFields)
	if rt.KeyField != "" {
		fields = []string{rt.KeyField}
	}
	if wrong := scheme.Add(identity.Spec{
		Pattern: rt.Pattern, Level: rt.level, OwnLevel: rt.Mode != "",
		KeyHeader: rt.KeyHeader, KeyQuery: rt.KeyQuery, KeyFields: fields, ScopeHeaders: rt.ScopeHeaders, Tenant: rt.Tenant,
	}); wrong != nil {
		return rt.mistake(wrong.Field, wrong.Err)
	}
	return nil
}

func (rt *route) compileStatuses() error {
	rt.outcomes = protocol.Policy{}
	add := func(statuses []int, outcome store.Outcome) error {
		for _, status := range statuses {
			earlier, listed := rt.outcomes[status]
			if err := cmp.Or(
				unless(status >= 200 && status <= 599, "%d is not a status from 200 to 599", status),
				unless(!listed || earlier == outcome, "%d is in two lists", status),
			); err != nil {
				return err
			}
			rt.outcomes[status] = outcome
		}
		return nil
	}
	return cmp.Or(
		rt.mistake("FreeStatuses", add(rt.FreeStatuses, store.NoEffect)),
		rt.mistake("DoubtStatuses", add(rt.DoubtStatuses, store.Unknown)),
		rt.mistake("FinalStatuses", add(rt.FinalStatuses, store.Executed)),
	)
}

func (rt *route) compileReconciler(fallback string) error {
	name := cmp.Or(rt.Reconciler, fallback)
	if rt.Reconciler = name; name == NoReconciler || name == Rerun {
		rt.Reconciler = ""
	}
	return rt.mistake("RerunWindow", cmp.Or(
		notNegative(rt.RerunWindow),
		unless(name != Rerun || rt.RerunWindow > 0, "rerun needs a window, shorter than the time for which the upstream deduplicates"),
	))
}

func checkOrigins(origins []string) error {
	for _, origin := range origins {
		if origin == "*" {
			continue
		}
		// A wildcard anywhere else, as in "https://*shop.example", matches strangers.
		plain := strings.ToLower(strings.Replace(origin, "://*.", "://any.", 1))
		u, err := url.Parse(plain)
		if err != nil || u.Host == "" || plain != u.Scheme+"://"+u.Host || strings.Contains(plain, "*") {
			return fmt.Errorf("%q is not an origin: write it like https://shop.example or https://*.shop.example, with no path or final slash", origin)
		}
	}
	return nil
}

func notNegative[T int | time.Duration](value T) error {
	return unless(value >= 0, "is %v and must not be negative", value)
}

func unless(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}
