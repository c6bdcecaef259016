package install

import (
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const root = "../.."

var (
	codeBlock = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	codeSpan  = regexp.MustCompile("`[^`\n]*`")
	link      = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading   = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInSlug = regexp.MustCompile(`[^\pL\pN _-]`)
	testName  = regexp.MustCompile(`\b(?:Test|Benchmark|Fuzz|Example)[A-Z_]\w*`)
	citation  = regexp.MustCompile(`(-(?:run|bench|fuzz) )?(` + testName.String() + `)`)
	testFunc  = regexp.MustCompile(`(?m)^func (` + testName.String() + `)\(`)
)

func read(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

func glob(t *testing.T, pattern ...string) []string {
	paths, err := filepath.Glob(filepath.Join(pattern...))
	require.NoError(t, err)
	return paths
}

func pages(t *testing.T) []string {
	docs := glob(t, root, "docs", "*.md")
	require.NotEmpty(t, docs)
	docs = append(docs, glob(t, root, "sdk", "*", "README.md")...)
	return append(docs, filepath.Join(root, "README.md"), filepath.Join(root, "CHANGELOG.md"))
}

// captures returns the first group of each match.
func captures(pattern *regexp.Regexp, text string) (found []string) {
	for _, match := range pattern.FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

// anchors returns those that GitHub gives to a page's headings.
func anchors(page string) (found []string) {
	seen := map[string]int{}
	for _, title := range captures(heading, codeBlock.ReplaceAllString(page, "")) {
		slug := strings.ReplaceAll(notInSlug.ReplaceAllString(strings.ToLower(link.ReplaceAllString(title, "")), ""), " ", "-")
		if seen[slug]++; seen[slug] > 1 {
			slug = fmt.Sprint(slug, "-", seen[slug]-1)
		}
		found = append(found, slug)
	}
	return found
}

func TestLinksResolve(t *testing.T) {
	for _, page := range pages(t) {
		prose := codeSpan.ReplaceAllString(codeBlock.ReplaceAllString(read(t, page), ""), "")
		for _, written := range captures(link, prose) {
			target, err := url.Parse(written)
			require.NoError(t, err, page)
			if target.IsAbs() {
				continue
			}
			path := page
			if target.Path != "" {
				path = filepath.Join(filepath.Dir(page), target.Path)
			}
			if _, err := os.Stat(path); err != nil {
				t.Errorf("%s links to %s, which does not exist", page, written)
			} else if target.Fragment != "" {
				assert.Contains(t, anchors(read(t, path)), target.Fragment, "%s links to %s", page, written)
			}
		}
	}
}

func TestReadmeListsEveryPage(t *testing.T) {
	readme := read(t, root, "README.md")
	for _, page := range glob(t, root, "docs", "*.md") {
		assert.True(t, strings.Contains(readme, "](docs/"+filepath.Base(page)+")"), "the README does not link to %s", page)
	}
}

func TestCitedTestsExist(t *testing.T) {
	var names []string
	citers := pages(t)
	require.NoError(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, "_test.go") {
			names = append(names, captures(testFunc, read(t, path))...)
		} else if filepath.Base(path) == "doc.go" {
			citers = append(citers, path)
		}
		return err
	}))
	cited := 0
	for _, page := range citers {
		// A page may show a test of the reader's own.
		for _, match := range citation.FindAllStringSubmatch(testFunc.ReplaceAllString(read(t, page), ""), -1) {
			cited++
			isPattern, name := match[1] != "", match[2]
			found := slices.ContainsFunc(names, func(n string) bool { return n == name || isPattern && strings.HasPrefix(n, name) })
			assert.True(t, found, "%s cites %s, which does not exist", page, name)
		}
	}
	require.Positive(t, cited)
}
