package settle

import (
	"fmt"
	"slices"

	"github.com/idem/idem/store"
)

// Distrusted returns why a reconciler's "no effect" is not believed for a dead letter, or
// "" if it is. A record that names no route may be of any route.
func Distrusted(distrusts []store.Distrust, r *store.Record) string {
	i := slices.IndexFunc(distrusts, func(d store.Distrust) bool {
		return d.Reconciler == r.Reconciler && (d.Route == r.Route || r.Route == "")
	})
	if i < 0 {
		return ""
	}
	return fmt.Sprintf(`a success on route %q left no row for %s, so only an operator can say "no effect", with idem keys resolve`,
		distrusts[i].Route, distrusts[i].Reconciler)
}
