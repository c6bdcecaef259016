package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

const (
	defaultProbe    = "http://127.0.0.1:8081/readyz"
	healthTimeout   = 4 * time.Second
	maxHealthAnswer = 200
)

func (a *app) healthCommand() *cobra.Command {
	var insecure bool
	cmd := &cobra.Command{
		Use:   "health [URL]",
		Short: "Exit 0 if a probe answers 200",
		Long: `Ask a probe, ` + defaultProbe + ` by default, and exit 0 if it answers 200.
It is for the health check of a container that has no other tool.`,
		Example: `  idem health
  idem health http://127.0.0.1:8081/quorumz`,
		RunE: func(cmd *cobra.Command, args []string) error {
			url := append(args, defaultProbe)[0]
			req, err := http.NewRequestWithContext(cmd.Context(), http.MethodGet, url, nil)
			if err != nil || req.URL.Host == "" {
				return usagef("give a URL like %s", defaultProbe)
			}
			client := &http.Client{Timeout: healthTimeout, Transport: &http.Transport{
				DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: insecure},
			}}
			resp, err := client.Do(req)
			if err != nil {
				return errors.Unwrap(err)
			}
			defer resp.Body.Close()
			if resp.StatusCode != http.StatusOK {
				answer, _ := io.ReadAll(io.LimitReader(resp.Body, maxHealthAnswer)) // the status says enough
				return fmt.Errorf("the probe answered %d: %s", resp.StatusCode, strings.TrimSpace(string(answer)))
			}
			return report(a, map[string]bool{"healthy": true}, "ok")
		},
	}
	cmd.Flags().BoolVar(&insecure, "insecure", false, "accept any certificate, as for a server's own port on loopback")
	return a.withOutput(cmd)
}
