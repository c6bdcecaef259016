package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/store/embedded"
	"github.com/idem/idem/store/record"
)

func (a *app) clusterCommand() *cobra.Command {
	return group("cluster", "Set up, grow and repair an embedded cluster",
		a.certsCommand(), a.addCommand(), a.removeCommand(), a.memberCommand())
}

// withCluster calls use on the embedded cluster that the data directory is a member of.
func (t *tool) withCluster(ctx context.Context, use func(*clientv3.Client) error) error {
	spec, err := t.cluster()
	if err != nil {
		return err
	}
	attachment, err := embedded.Attach(ctx, spec.Dir, spec.Logger)
	if err != nil {
		return err
	}
	defer attachment.Close()
	if !attachment.Clustered() {
		return usagef("%s is a lone server's directory: to grow it, run `idem archive move` if its archive is SQLite, then %w", spec.Dir, record.RestartAsMember)
	}
	return use(attachment.Client())
}

func (t *tool) cluster() (embedded.Config, error) {
	if err := t.settings.Load(t.environ); err != nil {
		return embedded.Config{}, err
	}
	spec, err := t.settings.Cluster(t.settings.Logger(t.err))
	if err != nil {
		return embedded.Config{}, err
	}
	if spec.Outside() {
		return embedded.Config{}, usagef("this command is for an embedded cluster: run it beside a member, with --data-dir, or manage an outside one with etcdctl")
	}
	return spec.Member, nil
}

func (a *app) addCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "add NAME=URL",
		Short: "Invite a member, and print the flags to start it with",
		Long: `Invite a member. Run this beside one that works. The new member starts on an empty directory,
joins as a learner, and gets a vote once it has caught up.`,
		Example: `  idem cluster add ap=https://ap.internal:2380 --data-dir /var/lib/idem`,
	}
	t := a.newTool(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		invited, err := embedded.ParsePeers(args[0])
		if err != nil {
			return err
		}
		if len(invited) != 1 {
			return usagef("add one member at a time, as NAME=URL")
		}
		return t.withCluster(cmd.Context(), func(client *clientv3.Client) error {
			peers, err := embedded.AddMember(cmd.Context(), client, invited[0])
			if err != nil {
				return err
			}
			var pairs []string
			for _, p := range peers {
				pairs = append(pairs, p.Name+"="+p.URL)
			}
			name, list := invited[0].Name, strings.Join(pairs, ",")
			lines := []string{"Invited " + name + ". Start it on an empty data directory, with the other flags of a member and:", "  --name " + name + " --peers " + list}
			if len(peers) == 2 {
				lines = append(lines, "Two members stop if either does, so add a third as soon as it is ready.")
			}
			return report(a, map[string]string{"name": name, "peers": list}, lines...)
		})
	}
	return cmd
}

func (a *app) removeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "remove MEMBER",
		Short:   "Remove a member for good, by name, peer URL or id",
		Long:    "Remove a member for good, by name, peer URL or id. Run this beside one that stays.",
		Example: `  idem cluster remove ap --data-dir /var/lib/idem`,
	}
	t := a.newTool(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return t.withCluster(cmd.Context(), func(client *clientv3.Client) error {
			if err := embedded.RemoveMember(cmd.Context(), client, args[0]); err != nil {
				return err
			}
			return report(a, map[string]string{"removed": args[0]}, "Removed "+args[0]+". Its data directory is of no more use.")
		})
	}
	return cmd
}

func (a *app) memberCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run a member alone, with no gateway and no store",
		Long: `Run this directory's member of etcd and nothing else, until SIGTERM. It gives a new cluster its
quorum for restore or reopen, where serve would create an empty store. It can also be the
third vote, in a region that takes no traffic.`,
		Example: `  idem cluster run --config idem.yaml --name ap`,
	}
	t := a.newTool(cmd, config.GroupMember)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		spec, err := t.cluster()
		if err != nil {
			return err
		}
		if len(spec.Peers) == 0 || t.settings.DataDir == "" {
			return usagef("a member needs --data-dir, --name and --peers")
		}
		member, err := embedded.Start(cmd.Context(), spec)
		if err != nil {
			if cmd.Context().Err() != nil {
				return nil
			}
			return err
		}
		defer member.Close()
		if err := report(a, map[string]string{"ready": spec.Name}, "Member "+spec.Name+" is ready."); err != nil {
			return err
		}
		select {
		case <-cmd.Context().Done():
			return nil
		case <-member.Done():
			return member.Err()
		}
	}
	return cmd
}
