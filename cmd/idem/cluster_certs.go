package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/store/embedded"
)

func (a *app) certsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "certs",
		Short: "Create a CA and a certificate for each member and gateway",
		Long: `Create a CA, unless the directory has one, and a certificate for each member and gateway that
has none. No file is ever replaced. Each needs the CA's certificate and its own two files. Keep
the CA's key away from them all: it is needed only to add one.`,
		Example: `  idem cluster certs --dir certs --peers us=https://us.internal:2380,eu=https://eu.internal:2380,ap=https://ap.internal:2380
  idem cluster certs --dir certs --gateways web-1,web-2`,
	}
	var gateways []string
	cmd.Flags().StringSliceVar(&gateways, "gateways", nil, "the `NAMES` of gateways, which have no vote")
	dir, settings := "idem-certs", config.New()
	cmd.Flags().Var(config.Text(&dir, "DIR"), "dir", "where to write them, for serve --peer-certs")
	settings.ExposeNamed(cmd.Flags(), "peers", "config")
	cmd.RunE = func(*cobra.Command, []string) error {
		if err := settings.Load(a.environ); err != nil {
			return err
		}
		if len(settings.Peers)+len(gateways) == 0 {
			return usagef("name the members in --peers, like a=https://a.internal:2380,b=https://b.internal:2380, or gateways in --gateways")
		}
		peers, err := embedded.ParsePeers(strings.Join(settings.Peers, ","))
		if err != nil {
			return settings.Blame("peers", err)
		}
		files, err := embedded.CreateCerts(dir, peers, gateways...)
		if err != nil {
			return err
		}
		lines := append(slices.Clone(files), fmt.Sprintf("Wrote %d files.", len(files)))
		if len(peers) > 0 {
			lines = append(lines, "Start each member with --peer-certs and a copy of its own files and the CA's certificate.")
		}
		if len(gateways) > 0 {
			own := embedded.CertsIn(dir, gateways[0])
			lines = append(lines, "Start each gateway with the members' --archive and --namespace, their --etcd-listen addresses in --etcd, and its own files, as in:",
				fmt.Sprintf("  --etcd-cacert %s --etcd-cert %s --etcd-key %s", own.CA, own.Cert, own.Key))
		}
		return report(a, map[string][]string{"written": append([]string{}, files...)}, lines...)
	}
	return a.withOutput(cmd)
}
