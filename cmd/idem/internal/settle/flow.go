package settle

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/record"
)

// applyToFlow applies a line to a flow that is unfinished, or to one of its steps. The flow
// moves on after each verdict, so the file is safe to run again only if the line says
// exactly what it is about.
func (o Options) applyToFlow(ctx context.Context, s *store.Store, line *Line, item *Item) error {
	if line.Fence == 0 || line.Step == "" && !line.WholeFlow {
		item.Result, item.Detail = Refused, `it is a flow: give its fence, and either "step" or "whole_flow"`
		return nil
	}
	err := o.resolve(ctx, s, item, line.resolution())
	if err != nil || item.Result != Refused || line.Step == "" {
		return err
	}
	log, err := s.Log(ctx, line.ID)
	kind := map[store.Outcome]store.LogKind{store.Executed: record.LogStepExecuted, store.NoEffect: record.LogStepNoEffect}[line.Verdict.Outcome]
	if slices.ContainsFunc(log, func(e store.LogEntry) bool {
		return e.Kind == kind && e.Attempt.Fence <= line.Fence && strings.HasPrefix(e.Reason, fmt.Sprintf("step %q: ", line.Step))
	}) {
		item.Result, item.Detail = Already, ""
	}
	return err
}
