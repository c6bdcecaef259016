package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// file is the config file being read.
type file string

func (f file) at(node *yaml.Node) string { return fmt.Sprintf("%s:%d", f, node.Line) }

func (f file) mistake(node *yaml.Node, format string, args ...any) error {
	return &Error{f.at(node), fmt.Errorf(format, args...)}
}

func (s *Settings) loadFile() error {
	data, err := os.ReadFile(s.File)
	if err != nil {
		return s.Blame("config", err)
	}
	f := file(s.File)
	root, err := f.parse(data)
	if root == nil {
		return err
	}
	entries, err := f.entries(root)
	if err != nil {
		return err
	}
	s.fileEntries = len(entries)
	for _, e := range entries {
		switch {
		case e.name == "routes":
			s.origins[e.name] = f.at(e.key) + ": routes"
			s.routes, err = f.routes(e.value)
		case e.name == "config":
			err = f.mistake(e.key, "a config file cannot name another")
		case s.Given(e.name):
			// A flag or variable overrides this entry. It is still checked, since a mistake in
			// it would stop a process that has no such override.
			err = f.apply(&New().section, e)
		default:
			err = f.apply(&s.section, e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// parse returns the file's one document, or nil if it is empty.
func (f file) parse(data []byte) (root *yaml.Node, err error) {
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return root, nil
		} else if err != nil {
			// The parser names the line where the broken part began.
			text := strings.NewReplacer("yaml: line ", "at or after line ", "yaml: ", "",
				"any token", "any token (indent with spaces, not tabs, and quote text that starts with a symbol)").Replace(err.Error())
			return nil, &Error{string(f), fmt.Errorf("it is not valid YAML: %s", text)}
		}
		if node := document.Content[0]; isNull(node) {
			continue
		} else if root != nil {
			return nil, f.mistake(node, "a second YAML document starts here: remove the --- before it")
		}
		root = document.Content[0]
	}
}

func isNull(node *yaml.Node) bool { return node.Tag == "!!null" }

func resolve(node *yaml.Node) *yaml.Node { return cmp.Or(node.Alias, node) }

// entry is one key of a mapping, under its canonical name.
type entry struct {
	name       string
	key, value *yaml.Node
}

// entries lists a mapping's own keys, and then those that "<<" merges in.
func (f file) entries(mapping *yaml.Node, within ...*yaml.Node) (entries []entry, err error) {
	if mapping = resolve(mapping); mapping.Kind != yaml.MappingNode || slices.Contains(within, mapping) {
		return nil, f.mistake(mapping, "expected lines of 'key: value'")
	}
	find := func(name string) int { return slices.IndexFunc(entries, func(e entry) bool { return e.name == name }) }
	var merged []*yaml.Node
	for pair := range slices.Chunk(mapping.Content, 2) {
		e := entry{canonical(pair[0].Value), pair[0], resolve(pair[1])}
		switch earlier := find(e.name); {
		case e.key.Tag == "!!merge" && e.value.Kind == yaml.SequenceNode:
			merged = append(merged, e.value.Content...)
		case e.key.Tag == "!!merge":
			merged = append(merged, e.value)
		case earlier >= 0:
			return nil, f.mistake(e.key, "%s is already set on line %d", e.name, entries[earlier].key.Line)
		default:
			entries = append(entries, e)
		}
	}
	for _, source := range merged {
		inherited, err := f.entries(source, append(within, mapping)...)
		if err != nil {
			return nil, err
		}
		entries = append(entries, slices.DeleteFunc(inherited, func(e entry) bool { return find(e.name) >= 0 })...)
	}
	return entries, nil
}

// apply sets one setting of a section. A key with no value leaves its default.
func (f file) apply(to *section, e entry) error {
	flag := to.flags.Lookup(e.name)
	if flag == nil {
		return f.mistake(e.key, "unknown key %q%s", e.key.Value, Suggest(to.flags, e.name, ""))
	}
	if isNull(e.value) {
		return nil
	}
	to.origins[e.name] = f.at(e.key) + ": " + e.name
	items, isList := flag.Value.(appender)
	pairs, isMapping := flag.Value.(*mapping)
	switch {
	case isMapping:
		if e.value.Decode(pairs.target) != nil {
			return to.Blame(e.name, fmt.Errorf("it takes lines of '%s', with each name once", pairs.kind))
		}
		return nil
	case e.value.Kind == yaml.ScalarNode:
		return to.Blame(e.name, flag.Value.Set(f.locate(flag.Value.Type(), e.value.Value)))
	case !isList:
		return to.Blame(e.name, errors.New("it takes one value; put quotes around text that has ': ', '{' or '['"))
	case e.value.Kind != yaml.SequenceNode:
		return to.Blame(e.name, errors.New("it takes a list, like [a, b]"))
	}
	for _, item := range e.value.Content {
		if item = resolve(item); item.Kind != yaml.ScalarNode {
			return f.mistake(item, "%s: each item is one plain value", e.name)
		}
		if err := items.Append(f.locate(flag.Value.Type(), item.Value)); err != nil {
			return f.mistake(item, "%s: %w", e.name, err)
		}
	}
	return nil
}

// locate makes a path mean the same wherever the command is run.
func (f file) locate(kind, text string) string {
	if kind == kindLedger && text != "" && !strings.Contains(text, "://") {
		ledger := parseLedger(text)
		return ledger.Name + "=" + f.locate(kindFile, ledger.Target)
	}
	if kind != kindFile && kind != kindDir || text == "" || filepath.IsAbs(text) {
		return text
	}
	return filepath.Join(filepath.Dir(string(f)), text)
}
