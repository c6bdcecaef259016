package main

import (
	"context"
	"errors"
	"log/slog"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/idem/idem/cmd/idem/internal/backend"
	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/embedded"
)

// tool is what the commands that open a store have in common: the store's flags,
// with their variables and the config file.
type tool struct {
	*app
	settings *config.Settings
}

// newTool adds -o and the store's flags to a command, after its own. It takes a
// member's flags too, so that one list of flags serves every command, but shows them
// only if the command may run a member.
func (a *app) newTool(cmd *cobra.Command, shown ...config.Group) *tool {
	t := &tool{a, config.New()}
	t.settings.LogLevel = slog.LevelWarn
	a.withOutput(cmd)
	t.settings.Expose(cmd.Flags(), config.GroupStore, config.GroupMember)
	flagsIn(cmd, config.GroupMember).VisitAll(func(flag *pflag.Flag) { flag.Hidden = true })
	for _, g := range shown {
		flagsIn(cmd, g).VisitAll(func(flag *pflag.Flag) { flag.Hidden = false })
	}
	return t
}

func (t *tool) spec() (*config.Store, error) {
	if err := t.settings.Load(t.environ); err != nil {
		return nil, err
	}
	return t.settings.Store(t.settings.Logger(t.err))
}

// withStore calls use on a store that exists.
func (t *tool) withStore(ctx context.Context, use func(*store.Store) error) error {
	spec, err := t.spec()
	if err != nil {
		return err
	}
	b, err := backend.Attach(ctx, spec)
	if err != nil {
		return err
	}
	defer b.Close()
	s, err := b.Open(ctx)
	if err != nil {
		return err
	}
	return use(s)
}

// attachOrStart is for a command that makes a store, in an etcd that may be new too.
func attachOrStart(ctx context.Context, spec *config.Store) (*backend.Backend, error) {
	b, err := backend.Attach(ctx, spec)
	if errors.Is(err, embedded.ErrNoData) {
		b, err = backend.Start(ctx, spec)
	}
	if err != nil {
		return nil, err
	}
	if err := b.Named(); err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}
