package config

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/spf13/pflag"
)

const variablePrefix = "IDEM_"

// Variable returns the name of a setting's environment variable.
func Variable(name string) string {
	return variablePrefix + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
}

// Load fills in what the flags have not set: from environ, which is in the form of
// os.Environ, and then from the config file. An empty variable counts as unset.
func (s *Settings) Load(environ []string) (err error) {
	s.flagged = new(*s)
	variables := map[string]string{}
	for _, entry := range environ {
		name, text, _ := strings.Cut(entry, "=")
		variables[name] = text
	}
	s.flags.VisitAll(func(flag *pflag.Flag) {
		if variable := Variable(flag.Name); flag.Changed {
			s.origins[flag.Name] = "--" + flag.Name
		} else if text := variables[variable]; text != "" {
			s.origins[flag.Name] = variable
			err = cmp.Or(err, s.Blame(flag.Name, flag.Value.Set(text)))
		}
	})
	if err != nil || s.File == "" {
		return err
	}
	return s.loadFile()
}

// foreignVariable matches what Kubernetes sets for a Service named idem, and the
// variables of idem's own tests.
var foreignVariable = regexp.MustCompile(`_PORT($|_)|_SERVICE_HOST$|^IDEM_TEST_`)

// StrayVariables returns the names of IDEM_* variables that set nothing.
func (s *Settings) StrayVariables(environ []string) (names []string) {
	for _, entry := range environ {
		name, _, _ := strings.Cut(entry, "=")
		setting, ours := strings.CutPrefix(name, variablePrefix)
		if ours && !foreignVariable.MatchString(name) && s.flags.Lookup(canonical(setting)) == nil {
			names = append(names, name)
		}
	}
	return names
}

func canonical(key string) string { return strings.ToLower(strings.ReplaceAll(key, "_", "-")) }
