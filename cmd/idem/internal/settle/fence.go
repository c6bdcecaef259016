package settle

import (
	"context"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/idem/idem/cmd/idem/internal/show"
	"github.com/idem/idem/store"
)

// keptDigits is how many digits of a number a spreadsheet keeps. A fence has one more.
const keptDigits = 15

var (
	whole      = regexp.MustCompile(`^(\d+|\d{1,3}(?:[,.'’\pZ]\d{3}){2,})(?:[.,]0+)?$`)
	scientific = regexp.MustCompile(`^(\d)(?:[.,](\d+))?[eE]\+?0?(\d\d?)$`)
	notDigit   = regexp.MustCompile(`\D`)
)

// parseWhole reads a whole number as a spreadsheet may have written it, such as 201.0 or
// 1,79875E+15. The number that was meant is less than rounding away, or is n if that is 0.
func parseWhole(text string) (n, rounding int64, ok bool) {
	var digits string
	var known int
	if m := whole.FindStringSubmatch(text); m != nil {
		digits = notDigit.ReplaceAllString(m[1], "")
		known = len(strings.TrimRight(digits, "0"))
		if known > keptDigits {
			known = len(digits) // No spreadsheet has touched it.
		} else {
			known = min(len(digits), keptDigits)
		}
	} else if m := scientific.FindStringSubmatch(text); m != nil {
		exponent, _ := strconv.Atoi(m[3]) // It has one or two digits.
		if len(m[2]) > exponent {
			return 0, 0, false
		}
		digits, known = m[1]+m[2]+strings.Repeat("0", exponent-len(m[2])), min(1+len(m[2]), keptDigits)
	}
	n, err := strconv.ParseInt(digits, 10, 64)
	if err == nil && known < len(digits) {
		rounding = int64(math.Pow10(min(len(digits)-known, 18)))
	}
	return n, rounding, err == nil
}

// parseFence reads a cell, which is exact if it still has its mark.
func parseFence(c cell) (fence, rounding int64, err error) {
	if c.text == "" {
		return 0, 0, nil
	}
	fence, rounding, ok := parseWhole(c.text)
	if !ok || fence == 0 {
		return 0, 0, errors.New("fence must be the number that `idem keys list` shows, or empty")
	}
	if c.marked && !notDigit.MatchString(c.text) {
		rounding = 0
	}
	return fence, rounding, nil
}

// pinFence replaces a fence that may have been rounded by the one that it stands for. It refuses
// the line unless that is certain: of all the key's attempts, exactly one is near enough. The
// record must have been read before this reads the log, to which attempts move.
func pinFence(ctx context.Context, s *store.Store, record *store.Record, line *Line, item *Item) (bool, error) {
	log, err := s.Log(ctx, line.ID)
	if err != nil {
		return false, err
	}
	near := map[int64]bool{}
	for _, e := range append(log, store.LogEntry{Attempt: *record}) {
		if fence := e.Attempt.Fence; fence != 0 && max(fence-line.Fence, line.Fence-fence) < line.Rounding {
			near[fence] = true
		}
	}
	// A flow's earlier runs are not in its log, so there only the exact fence will do.
	if len(near) != 1 || record.Flow != "" && !near[line.Fence] {
		item.Result = Refused
		item.Detail = fmt.Sprintf("a spreadsheet may have rounded its fence, so the attempt is not certain: see `idem keys get`, and write the whole fence with %s before it", show.TextMark)
		return false, nil
	}
	for fence := range near {
		line.Fence, item.Fence = fence, fence
	}
	return true, nil
}
