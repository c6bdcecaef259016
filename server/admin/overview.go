package admin

import (
	"context"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/record"
)

type statusView struct {
	store.Status
	MaxEvents int `json:"max_events"`
}

func status(ctx context.Context, c call) (statusView, error) {
	st, err := c.store.Status(ctx)
	return statusView{st, record.MaxEvents}, err
}

// outcomes returns this process's idem_requests_total by outcome. The page plots
// the differences.
func (h *Handler) outcomes(context.Context, call) (map[string]float64, error) {
	// A collector that fails leaves the others' results.
	families, err := h.config.Gatherer.Gather()
	if len(families) == 0 && err != nil {
		return nil, err
	}
	totals := map[string]float64{}
	for _, family := range families {
		if family.GetName() != "idem_requests_total" {
			continue
		}
		for _, metric := range family.GetMetric() {
			for _, label := range metric.GetLabel() {
				if label.GetName() == "outcome" {
					totals[label.GetValue()] += metric.GetCounter().GetValue()
				}
			}
		}
	}
	return totals, nil
}
