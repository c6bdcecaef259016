package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/cmd/idem/internal/settle"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

type resolver struct {
	*tool
	options                settle.Options
	reason, from, bodyFile string
	headers                []string
	step                   string
	wholeFlow              bool
	noEffect, close        bool
	status                 int
	fence                  int64
}

func (a *app) resolveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "resolve [ID]",
		Short: "Settle a dead letter, or a file of them",
		Long: `Give a verdict on a dead letter, after finding out what its attempt did.

--no-effect frees the key, and the next retry runs. If the attempt did charge, that is a
double charge. --status and --body-file give the answer that every retry gets from then on.
--close is for when nobody can tell: the key stays IN_DOUBT for good, and leaves etcd.

On a flow, the verdict is about the step that it is stuck at, and the flow then goes on. The
body is that step's result, and a status from 400 makes it a decline. --whole-flow ends the flow
instead, and no further step runs.

--from takes the CSV of 'idem keys list -o csv', as a spreadsheet saves it. It reads the columns
id, outcome, fence, status, body, reason, step and whole_flow, and needs the first two. An outcome
is executed, no_effect, pending or empty.

--from also takes JSON Lines, each with id, fence and a reconciler's verdict:
  {"id": "3f9a...", "fence": 812, "outcome": "no_effect", "reason": "not in the bank's file"}
  {"id": "c07e...", "fence": 840, "outcome": "executed", "status": 201, "body": "{}"}
A flow's line also needs "step": "NAME" or "whole_flow": true.
The whole file is checked before anything changes, and it is safe to run again.`,
		Example: `  idem keys resolve $ID --no-effect --reason "the provider has no such charge"
  idem keys resolve $ID --status 201 --body-file charge.json --reason "found as ch_81"
  idem keys resolve $ID --step authorise --status 200 --body-file auth.json --reason "found as au_7"
  idem keys resolve --from letters.csv --reason "settlement file" --dry-run`,
	}
	r, flags := &resolver{}, cmd.Flags()
	flags.Var(config.Text(&r.reason, "TEXT"), "reason", "why, for the log of verdicts")
	flags.BoolVar(&r.noEffect, "no-effect", false, "the attempt did nothing and never will: free the key")
	flags.BoolVar(&r.close, "close", false, "nobody can tell: refuse its retries for good; with --from, close the lines that are pending")
	flags.Var(config.Count(&r.status, 0), "status", "the attempt ran: answer retries with this status")
	flags.Var(config.Text(&r.bodyFile, "FILE"), "body-file", "and with this body; - is standard input")
	flags.StringArrayVar(&r.headers, "header", nil, "and with this `NAME:VALUE`; may be repeated (a JSON body gets its Content-Type)")
	flags.Int64Var(&r.fence, "fence", 0, "refuse unless the dead letter is still attempt `N`")
	flags.Var(config.Text(&r.step, "NAME"), "step", "refuse unless the flow is still stuck at this step")
	flags.BoolVar(&r.wholeFlow, "whole-flow", false, "the verdict is about the whole flow, and not one step")
	flags.BoolVar(&r.options.Force, "force", false, "accept no effect before the attempt's deadline, or replace the result of a flow's last --step")
	flags.Var(config.Text(&r.from, "FILE"), "from", "settle each line of this file; - is standard input")
	a.bulkFlags(cmd, &r.options)
	r.tool = a.newTool(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if (len(args) == 0) == (r.from == "") {
			return usagef("give either an ID or --from FILE")
		}
		if r.from == "" {
			if flags.Changed("fence") && r.fence <= 0 {
				return usagef("--fence is the number that `idem keys get` shows")
			}
			return r.one(cmd.Context(), args[0])
		}
		for _, name := range []string{"no-effect", "status", "body-file", "header", "fence", "step", "whole-flow"} {
			if flags.Changed(name) {
				return usagef("--%s is for one ID: with --from, each line has its own verdict", name)
			}
		}
		return r.many(cmd.Context())
	}
	return cmd
}

func (r *resolver) many(ctx context.Context) error {
	file, err := r.open(r.from)
	if err != nil {
		return err
	}
	defer file.Close()
	r.options.Close = r.close
	lines, err := settle.Read(file, r.reason)
	if err != nil {
		return fmt.Errorf("%s: %w", r.from, err)
	}
	return r.withStore(ctx, func(s *store.Store) error {
		items, err := settle.FromFile(ctx, s, lines, r.options)
		if items == nil {
			return fmt.Errorf("%s: %w", r.from, err)
		}
		counts, err := r.printItems(items, r.options.DryRun, err)
		return cmp.Or(err, leftOver(counts[settle.Refused]+counts[settle.TooEarly], len(items)))
	})
}

func (r *resolver) one(ctx context.Context, text string) error {
	id, err := parseID(text)
	if err != nil {
		return err
	}
	verdict, err := r.verdict()
	if err != nil {
		return err
	}
	return r.withStore(ctx, func(s *store.Store) error {
		record, err := s.Resolve(ctx, id, store.Resolution{
			Verdict: verdict, Close: r.close, By: r.options.By, Authenticated: r.options.Authenticated, Force: r.options.Force, DryRun: r.options.DryRun,
			Fence: r.fence, Step: r.step, WholeFlow: r.wholeFlow,
		})
		if err != nil {
			return err
		}
		if record.Flow != "" && !r.wholeFlow {
			return r.reportStep(&record)
		}
		view, effect := protocol.RecordOf(&record), fmt.Sprintf("retries get status %d", r.status)
		if r.noEffect {
			effect = "the key is free, and the next retry runs"
		} else if r.close {
			effect = "its outcome stays unknown for good"
		}
		if r.options.DryRun {
			return report(r.app, view, fmt.Sprintf("Dry run: this would settle attempt %d of key %q, so that %s.", record.Fence, record.Key, effect))
		}
		if r.noEffect {
			view = protocol.FreedFrom(&record)
		}
		return report(r.app, view, fmt.Sprintf("Settled attempt %d of key %q: %s.", record.Fence, record.Key, effect))
	})
}

func (r *resolver) reportStep(flow *store.Record) error {
	step, effect := flow.Steps[len(flow.Steps)-1].Name, "with that result"
	if r.noEffect {
		effect = "and begins the step again"
	} else if r.status >= http.StatusBadRequest {
		effect = "with the step declined"
	}
	text := "Settled step %q of key %q: the flow goes on %s."
	if r.options.DryRun {
		text = "Dry run: this would settle step %q of key %q, so that the flow goes on %s."
	}
	return report(r.app, protocol.RecordOf(flow), fmt.Sprintf(text, cmp.Or(r.step, flow.StuckAt, step), flow.Key, effect))
}

func (r *resolver) verdict() (store.Verdict, error) {
	switch {
	case r.reason == "":
		return store.Verdict{}, usagef("a verdict needs --reason TEXT, which its log keeps")
	case r.close && (r.noEffect || r.status != 0 || r.bodyFile != "" || len(r.headers) > 0):
		return store.Verdict{}, usagef("--close gives no verdict, so it takes no --no-effect, --status, --body-file or --header")
	case r.close:
		return store.Verdict{Reason: r.reason}, nil
	case r.noEffect && r.status == 0 && r.bodyFile == "" && len(r.headers) == 0:
		return store.Verdict{Outcome: store.NoEffect, Reason: r.reason}, nil
	case r.noEffect || r.status == 0:
		return store.Verdict{}, usagef("give either --no-effect, or --status N with --body-file FILE")
	case r.bodyFile == "" && r.status != http.StatusNoContent:
		return store.Verdict{}, usagef("--status needs --body-file FILE, which every retry will get; the file may be empty")
	}
	header := http.Header{}
	for _, line := range r.headers {
		name, value, ok := strings.Cut(line, ":")
		if !ok {
			return store.Verdict{}, usagef("write --header like 'Content-Type: application/json'")
		}
		header.Add(name, strings.TrimSpace(value))
	}
	body, err := r.body()
	if err != nil {
		return store.Verdict{}, err
	}
	// An editor's BOM would make the replay unreadable to most clients.
	if text := bytes.TrimPrefix(body, []byte("\ufeff")); json.Valid(text) {
		body = text
		header.Set("Content-Type", cmp.Or(header.Get("Content-Type"), "application/json"))
	}
	response := store.Response{Status: r.status, Header: header, Body: body}
	return protocol.VerdictOf(store.Verdict{Outcome: store.Executed, Reason: r.reason, Response: response}).Parse()
}

func (r *resolver) body() ([]byte, error) {
	if r.bodyFile == "" {
		return nil, nil
	}
	file, err := r.open(r.bodyFile)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	// One byte more than fits, so that the store refuses it.
	return io.ReadAll(io.LimitReader(file, store.MaxResponseBody+1))
}
