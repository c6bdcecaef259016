package config

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// A reload applies the settings in these groups, and those that are named. A change of any other
// needs a restart, so a new setting is never ignored by mistake.
var (
	reloadedGroups = []Group{GroupGateway, GroupRecovery, GroupLimits, GroupTLS}
	reloadedNames  = []string{
		"admin-tokens", "api-tokens", "encryption-keys", "log-level",
		"max-execution", "wait", "header-timeout", "client-timeout", "idle-timeout", "drain-delay", "shutdown-timeout",
		"upgrade", // It has done its work at the start.
	}
)

// Reread makes the plan of a running server again, from the same flags and variables, and the
// files as they are now. It refuses a plan that differs from p in what only a restart can change.
func (p *Plan) Reread(environ []string) (*Plan, error) {
	old, s := p.Settings, New()
	if err := old.checkRereadable(); err != nil {
		return nil, err
	}
	// The flags of s point at its fields, which get what the command line gave.
	own := s.section
	*s = *old.flagged
	s.section = own
	old.flags.VisitAll(func(flag *pflag.Flag) { s.flags.Lookup(flag.Name).Changed = flag.Changed })
	if err := s.Load(environ); err != nil {
		return nil, err
	}
	if s.fileEntries == 0 && old.fileEntries > 0 {
		return nil, &Error{s.File, errors.New("it is empty, as if it were still being written: if that is meant, write 'routes: []' in it")}
	}
	next, err := s.Plan(p.Store.Config.Logger)
	if err != nil {
		return nil, err
	}
	if fixed := p.needRestart(next); len(fixed) > 0 {
		return nil, fmt.Errorf("a restart is needed to change %s", strings.Join(fixed, ", "))
	}
	return next, nil
}

// checkRereadable refuses a pipe, as from a shell's <(...). It would now be empty, or never end.
func (s *Settings) checkRereadable() (err error) {
	s.flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Value.Type() != kindFile {
			return
		}
		if info, statErr := os.Stat(flag.Value.String()); statErr == nil && info.Mode()&os.ModeNamedPipe != 0 {
			err = s.Blame(flag.Name, errors.New("a pipe can be read only once, so a change needs a restart"))
		}
	})
	return err
}

// needRestart names the settings in which next differs from p, and that a reload can't apply.
// It shows no value, since some are secret.
func (p *Plan) needRestart(next *Plan) (names []string) {
	s := next.Settings
	// These differ in what they bring about, which a comparison of their values does not show.
	altered := map[string]bool{
		"upstream":           (p.Gateway == nil) != (next.Gateway == nil),
		"tls-cert":           (p.TLS == nil) != (next.TLS == nil),
		"admin-plaintext":    p.TLS != nil && p.Settings.AdminPlaintext != s.AdminPlaintext,
		"etcd-password-file": s.EtcdPassword.file != "" && p.Store.Etcd.Password != next.Store.Etcd.Password,
	}
	s.flags.VisitAll(func(flag *pflag.Flag) {
		reloaded := slices.Contains(reloadedGroups, GroupOf(flag)) || slices.Contains(reloadedNames, flag.Name)
		same := reflect.DeepEqual(flag.Value.(holder).held(), p.Settings.flags.Lookup(flag.Name).Value.(holder).held())
		switch {
		case reloaded && !altered[flag.Name], same && !altered[flag.Name]:
		case s.Given(flag.Name):
			names = append(names, s.where(flag.Name))
		default:
			names = append(names, flag.Name)
		}
	})
	return names
}
