package admin

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/storetest/testenv"
)

const alertRules = "../../docs/alerts.yml"

func TestPromtool(t *testing.T) {
	t.Parallel()
	promtool := testenv.Need(t, "promtool", "prometheus")
	metrics := newPort(t).expect(200, "", "/metrics", "")
	for _, args := range [][]string{{"check", "rules", alertRules}, {"test", "rules", "testdata/alerts_test.yml"}, {"check", "metrics"}} {
		command := exec.Command(promtool, args...)
		command.Stdin = strings.NewReader(metrics)
		out, err := command.CombinedOutput()
		assert.NoError(t, err, "%s", out)
	}
}

// A rule about a series that does not exist would stay silent for ever.
func TestRulesAndDocsNameRealMetrics(t *testing.T) {
	t.Parallel()
	metrics := newPort(t).expect(200, "", "/metrics", "")
	rules, err := os.ReadFile(alertRules)
	require.NoError(t, err)
	docs, err := os.ReadFile("../../docs/observability.md")
	require.NoError(t, err)

	for _, name := range regexp.MustCompile(`idem_\w+`).FindAllString(string(rules), -1) {
		assert.Regexp(t, `(?m)^`+name+`[ {]`, metrics)
	}
	for _, match := range regexp.MustCompile(`outcome=~?"(.*?)"`).FindAllStringSubmatch(string(rules), -1) {
		for outcome := range strings.SplitSeq(match[1], "|") {
			assert.Contains(t, metrics, `outcome="`+outcome+`"`)
		}
	}
	for _, match := range regexp.MustCompile(`(?:# TYPE |outcome=")(\w+)`).FindAllStringSubmatch(metrics, -1) {
		assert.Contains(t, string(docs), "`"+match[1]+"`")
	}
}
