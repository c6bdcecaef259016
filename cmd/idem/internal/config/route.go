package config

import (
	"time"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/idem/idem/server"
)

var modes = []string{string(server.Required), string(server.Optional), string(server.Observe), string(server.Off)}

// route is one route of the config file. The fields beside Route are those that
// need more than a copy to become part of it.
type route struct {
	server.Route
	mode, tenant, schema, reconcile      string
	fingerprint, keepBodies, selfService bool
	wait                                 time.Duration
	section
}

func newRoute(start string) *route {
	r := &route{fingerprint: true, keepBodies: true, section: newSection()}
	r.start = start
	add := func(name string, value pflag.Value) { r.flags.Var(value, name, "") }
	add("match", Text(&r.Pattern, "PATTERN"))
	add("mode", Choice(&r.mode, "MODE", modes...))
	add("key-header", Text(&r.KeyHeader, "NAME"))
	add("key-query", Text(&r.KeyQuery, "NAME"))
	add("key-field", texts(&r.KeyFields, "POINTERS"))
	add("webhook", boolean(&r.Webhook))
	add("tenant", Text(&r.tenant, "RULE"))
	add("scope-headers", texts(&r.ScopeHeaders, "NAMES"))
	add("self-service", boolean(&r.selfService))
	add("labels", named(&r.Labels, "NAME: SOURCE"))
	add("fingerprint", boolean(&r.fingerprint))
	add("ignore-fields", texts(&r.IgnoreFields, "FIELDS"))
	add("schema", Text(&r.schema, kindFile))
	add("free-statuses", statuses(&r.FreeStatuses))
	add("doubt-statuses", statuses(&r.DoubtStatuses))
	add("final-statuses", statuses(&r.FinalStatuses))
	add("keep-bodies", boolean(&r.keepBodies))
	add("wait", Duration(&r.wait, 0))
	add("max-execution", Duration(&r.MaxExecution, time.Millisecond))
	add("reconcile", Text(&r.reconcile, "RECONCILER"))
	add("rerun-window", Duration(&r.RerunWindow, time.Second))
	return r
}

// settingOf names the setting behind each field that a server.ConfigError can blame.
var settingOf = map[string]string{
	"Pattern": "match", "Mode": "mode", "KeyHeader": "key-header", "KeyQuery": "key-query", "KeyField": "key-field", "Tenant": "tenant",
	"SelfService": "self-service", "Labels": "labels", "ScopeHeaders": "scope-headers", "IgnoreFields": "ignore-fields",
	"FreeStatuses": "free-statuses", "DoubtStatuses": "doubt-statuses", "FinalStatuses": "final-statuses",
	"Wait": "wait", "MaxExecution": "max-execution", "Reconciler": "reconcile", "RerunWindow": "rerun-window",
	"DefaultMode": "default-mode", "MaxBody": "max-body", "MaxBuffered": "max-buffered", "CORSOrigins": "cors-origins",
}

func (f file) routes(node *yaml.Node) (routes []*route, err error) {
	if node.Kind != yaml.SequenceNode && !isNull(node) {
		return nil, f.mistake(node, "routes is a list, and each route starts with '- match: PATTERN'")
	}
	for _, item := range node.Content {
		entries, err := f.entries(item)
		if err != nil {
			return nil, err
		}
		r := newRoute(f.at(item))
		for _, e := range entries {
			if err := f.apply(&r.section, e); err != nil {
				return nil, err
			}
		}
		if r.Pattern == "" {
			return nil, f.mistake(item, "this route needs a pattern, as in 'match: POST /v1/charges'")
		}
		routes = append(routes, r)
	}
	return routes, nil
}
