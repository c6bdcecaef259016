package config

import (
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/record"
)

// inspectLibraries visits the syntax of every package that a Go program may link.
func inspectLibraries(t *testing.T, visit func(path string, node ast.Node)) {
	for _, top := range []string{"lease", "server", "store"} {
		require.NoError(t, filepath.WalkDir("../../../../"+top, func(path string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil:
				return err
			case entry.Name() == "pgtest": // It passes flags to PostgreSQL's tools.
				return fs.SkipDir
			case !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go"):
				return nil
			}
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
			if err == nil {
				for node := range ast.Preorder(file) {
					visit(path, node)
				}
			}
			return err
		}))
	}
}

func TestLibrariesNameNoFlagOrCommand(t *testing.T) {
	commandLine := regexp.MustCompile("[ (\"`]--[a-z]{2}|`idem [a-z]|\\bidem (serve|keys|cluster|settings|reopen|restore)( [a-z]|\"|$)")
	inspectLibraries(t, func(path string, node ast.Node) {
		if text, ok := node.(*ast.BasicLit); ok {
			assert.NotRegexp(t, commandLine, text.Value, "%s: wrap a record.Remedy, and word it in advice.go", path)
		}
	})
}

func TestEveryRemedyHasAdvice(t *testing.T) {
	found := 0
	inspectLibraries(t, func(_ string, node ast.Node) {
		if spec, ok := node.(*ast.ValueSpec); ok && fmt.Sprint(spec.Type) == "Remedy" {
			remedy, err := strconv.Unquote(spec.Values[0].(*ast.BasicLit).Value)
			require.NoError(t, err)
			assert.NotEmpty(t, advice[record.Remedy(remedy)], spec.Names[0].Name)
			found++
		}
	})
	require.Len(t, advice, found)
}

func TestAdviceGoesByTheErrorAndNotItsText(t *testing.T) {
	both := errors.Join(fmt.Errorf("a: %w", record.ListPeers), fmt.Errorf("b: %w", record.NameAPeer))
	require.Equal(t, "a: pass --peers\nb: correct --name", Advise(both))
	require.EqualError(t, record.ListPeers, Advise(errors.New(record.ListPeers.Error())))
}
