package admin

import (
	"cmp"
	"context"
	"net/http"
	"strings"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

type verdictForm struct {
	protocol.Verdict
	// Fence is required, so that a page left open can't settle a later attempt.
	Fence  int64 `json:"fence,string"`
	Force  bool  `json:"force"`
	DryRun bool  `json:"dry_run"`
	// By is a name that was typed, for a token that several people share.
	By string `json:"by"`
	// Close goes with the outcome "pending".
	Close bool `json:"close"`
	// Step and WholeFlow say what a verdict on a flow is about.
	Step      string `json:"step"`
	WholeFlow bool   `json:"whole_flow"`
}

func (f verdictForm) verdict() (store.Verdict, error) {
	if f.Reason = strings.TrimSpace(f.Reason); f.Fence <= 0 {
		return store.Verdict{}, refuse(http.StatusBadRequest, "A verdict must name the fence of the attempt that it is about.")
	}
	if len(f.By) > store.MaxReason {
		return store.Verdict{}, refuse(http.StatusBadRequest, "That name is too long.")
	}
	return f.Parse()
}

func (h *Handler) resolve(ctx context.Context, c call) (recordView, error) {
	id, err := store.ParseID(c.PathValue("id"))
	if err != nil {
		return recordView{}, err
	}
	var form verdictForm
	if err := readJSON(c.Request, maxVerdictBytes, &form); err != nil {
		return recordView{}, err
	}
	verdict, err := form.verdict()
	if err != nil {
		return recordView{}, err
	}
	record, err := c.store.Resolve(ctx, id, store.Resolution{
		Verdict: verdict, By: cmp.Or(strings.TrimSpace(form.By), c.user.Name), Authenticated: c.user.Name,
		Fence: form.Fence, Close: form.Close, Force: form.Force, DryRun: form.DryRun, Step: form.Step, WholeFlow: form.WholeFlow,
	})
	if err != nil {
		return recordView{}, err
	}
	if !form.DryRun {
		h.config.Logger.InfoContext(ctx, "dead letter settled", "id", id, "fence", form.Fence, "by", c.user.Name, "verdict", verdict.Outcome.String(), "forced", form.Force || form.Fenced)
	}
	return viewOf(record), nil
}

func (h *Handler) resume(ctx context.Context, c call) (recordView, error) {
	id, err := store.ParseID(c.PathValue("id"))
	if err != nil {
		return recordView{}, err
	}
	record, err := c.store.Resume(ctx, id)
	if err != nil {
		return recordView{}, err
	}
	h.config.Logger.InfoContext(ctx, "a flow was made due", "id", id, "by", c.user.Name)
	return viewOf(record), nil
}
