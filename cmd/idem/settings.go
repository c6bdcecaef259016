package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/cmd/idem/internal/settle"
	"github.com/idem/idem/server/tenant"
	"github.com/idem/idem/store"
)

func (a *app) settingsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set",
		Short: "Change the tenant rule or a retention, turn encryption or events off, or trust a route again",
		Long: `Change a setting that the store remembers, and that every server must share.

A gateway's tenant rule changes with its --tenant alone. --tenant here is for a store whose tenants
come from a function in a Go program: after it, a retry of an earlier request runs again.

The store keeps the longest retention that any server has had. A shorter one drops responses
at once. Give the servers the same, or their next start raises it again. The same goes for the
audit retention, which 0 turns off.

Once a server has had --events, the store notes events even while none has it. --events off
drops those that wait and notes no more, until a server starts with --events again.

A route is distrusted once a success on it has left no sqltx row. Trust it again when its
handler always writes the row, on every instance, and its dead letters are settled.`,
		Example: `  idem settings set --tenant jwt:org_id
  idem settings set --retention 3d
  idem settings set --encryption off
  idem settings set --events off
  idem settings set --trust-route 'POST /v1/charges'`,
	}
	var rule, encryption, events, route string
	cmd.Flags().Var(config.Text(&rule, "RULE"), "tenant", "the new tenant rule")
	cmd.Flags().Var(config.Choice(&encryption, "off", "off"), "encryption", "let servers start without --encryption-keys")
	cmd.Flags().StringVar(&route, "trust-route", "", "believe sqltx's \"no effect\" again on the route with this `PATTERN`")
	var retention, audit time.Duration
	cmd.Flags().Var(config.Duration(&retention, time.Second), "retention", "the new retention")
	cmd.Flags().Var(config.Duration(&audit, 0), "audit-retention", "the new audit retention")
	cmd.Flags().Var(config.Choice(&events, "off", "off"), "events", "stop noting events, and drop those that wait")
	t := a.newTool(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		var change store.SettingsChange
		var notes []string
		if rule != "" {
			parsed, err := tenant.Parse(rule)
			if err != nil {
				return &config.Error{Where: "--tenant", Err: err}
			}
			change.TenantRule = new(parsed.String())
			notes = append(notes, fmt.Sprintf("The tenant rule is now %s. A retry of a request made under another rule will run again.", parsed))
		}
		if encryption != "" {
			change.Encrypted = new(false)
			notes = append(notes, "Servers may now start without keys. Responses that are already encrypted can't be replayed without them.")
		}
		if retention != 0 {
			change.Retention = &retention
			notes = append(notes, fmt.Sprintf("The retention is now %s, until a server starts with a longer one.", retention))
		}
		var auditSeconds *float64
		if cmd.Flags().Changed("audit-retention") {
			change.AuditRetention, auditSeconds = &audit, new(audit.Seconds())
			notes = append(notes, fmt.Sprintf("The audit retention is now %s, until a server starts with a longer one. Keys and labels last at least as long as responses.", audit))
		}
		if events != "" {
			change.Events = new(false)
			notes = append(notes, "Events are off, until a server starts with --events.")
		}
		if cmd.Flags().Changed("trust-route") {
			change.Trust = &route
			notes = append(notes, fmt.Sprintf(`On %q, "no effect" is believed again, until a success leaves no row.`, route))
		}
		if len(notes) == 0 {
			return usagef("give --tenant RULE, --retention DURATION, --audit-retention DURATION, --encryption off, --events off or --trust-route PATTERN")
		}
		return t.withStore(cmd.Context(), func(s *store.Store) error {
			if change.Trust != nil {
				if err := checkTrust(cmd.Context(), s, route); err != nil {
					return err
				}
			}
			if err := s.ChangeSettings(cmd.Context(), change); err != nil {
				return err
			}
			return report(a, struct {
				TenantRule *string  `json:"tenant_rule,omitempty"`
				Encrypted  *bool    `json:"encrypted,omitempty"`
				Trust      *string  `json:"trust_route,omitempty"`
				Retention  float64  `json:"retention_seconds,omitempty"`
				Audit      *float64 `json:"audit_retention_seconds,omitempty"`
				Events     *bool    `json:"events,omitempty"`
			}{change.TenantRule, change.Encrypted, change.Trust, retention.Seconds(), auditSeconds, change.Events}, notes...)
		})
	}
	return group("settings", "Change the settings that the store remembers", cmd, a.dropScopingCommand())
}

// checkTrust refuses to trust a route that has dead letters. Their attempts may have
// succeeded without a row, and the reconciler would free them all.
func checkTrust(ctx context.Context, s *store.Store, route string) error {
	status, err := s.Status(ctx)
	if err != nil {
		return err
	}
	var kept, ending []store.Distrust
	for _, d := range status.Distrusted {
		if d.Route == route {
			ending = append(ending, d)
		} else {
			kept = append(kept, d)
		}
	}
	if len(ending) == 0 {
		return usagef("--trust-route: %q is not distrusted: give the route as `idem status` shows it", route)
	}
	for record, err := range s.List(ctx, store.Filter{State: store.InDoubt, OpenOnly: true}) {
		if err != nil {
			return err
		}
		if settle.Distrusted(ending, &record) != "" && settle.Distrusted(kept, &record) == "" {
			return fmt.Errorf("%q still has dead letters, such as %s, which may have charged without a row: settle them first with `idem keys resolve`", route, record.ID)
		}
	}
	return nil
}
