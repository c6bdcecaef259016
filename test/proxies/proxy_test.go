package proxies

import (
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/storetest/testenv"
	"github.com/idem/idem/test/proc"
)

func TestMain(m *testing.M) { proc.Main(m) }

// poll is how often a test looks for what has no signal.
const poll = 20 * time.Millisecond

// proxy is one of the three servers. It runs as one process, in a directory that has
// the files "main" and "site".
type proxy struct {
	program, debianPackage string
	args                   []string
	// shipped names the file in docs/proxies that becomes "site".
	shipped string
	// main is the rest of the configuration. Where "site" inherits settings from it,
	// they are unsafe ones, which the shipped file must override.
	main string
	// takeDown changes the shipped file so that the proxy soon knows of no live server.
	takeDown *strings.Replacer
	// failsOver tells that a POST that one server refuses goes to the next.
	failsOver bool
}

var nginx = proxy{
	program: "nginx", debianPackage: "nginx-light", shipped: "nginx.conf",
	args: []string{"-p", "./", "-c", "main", "-e", "stderr"},
	main: `daemon off; master_process off; pid pid; error_log stderr; events {}
		http {
			access_log off;
			client_body_temp_path body; proxy_temp_path proxy;
			fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
			proxy_intercept_errors on;
			proxy_next_upstream error timeout invalid_header http_502 http_503 non_idempotent;
			include site;
		}`,
	takeDown:  strings.NewReplacer("max_fails=0;", "down;"),
	failsOver: true,
}

var proxies = []proxy{nginx, {
	program: "haproxy", debianPackage: "haproxy", shipped: "haproxy.cfg",
	args:      []string{"-db", "-f", "main", "-f", "site"},
	main:      "global\n maxconn 400\ndefaults\n mode http\n retry-on all-retryable-errors\n http-reuse always\n",
	takeDown:  strings.NewReplacer("balance roundrobin", "default-server disabled"),
	failsOver: true,
}, {
	program: "caddy", debianPackage: "caddy", shipped: "Caddyfile",
	args:     []string{"run", "--adapter", "caddyfile", "--config", "main"},
	main:     "{\n\tadmin off\n\tauto_https off\n}\nimport site\n",
	takeDown: strings.NewReplacer("lb_policy round_robin", "fail_duration 1h"),
}}

func forEachProxy(t *testing.T, test func(*testing.T, proxy)) {
	t.Parallel()
	for _, p := range proxies {
		t.Run(p.program, func(t *testing.T) {
			t.Parallel()
			test(t, p)
		})
	}
}

// site returns the shipped file.
func (p proxy) site(t *testing.T) string {
	text, err := os.ReadFile(filepath.Join("../../docs/proxies", p.shipped))
	require.NoError(t, err)
	return string(text)
}

var secondServer = regexp.MustCompile(`(?m)^.*127\.0\.0\.1:3001.*\n`)

// start runs the proxy in front of one or two addresses, and returns its URL. Only the
// addresses in site are changed.
func (p proxy) start(t *testing.T, site string, apps ...string) string {
	// Debian keeps two of the servers in a directory that only root has in its PATH.
	program := p.program
	if _, err := os.Stat("/usr/sbin/" + program); err == nil {
		program = "/usr/sbin/" + program
	}
	path := testenv.Need(t, program, p.debianPackage)

	dir, address := t.TempDir(), testenv.FreeAddress(t)
	if len(apps) == 1 {
		site = secondServer.ReplaceAllString(site, "")
	}
	site = strings.NewReplacer(
		":8000", strings.TrimPrefix(address, "127.0.0.1"), "127.0.0.1:3000", apps[0], "127.0.0.1:3001", apps[len(apps)-1],
	).Replace(site)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "site"), []byte(site), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "main"), []byte(p.main), 0o600))
	server := proc.Command{
		Path: path, Args: p.args, Dir: dir, Env: []string{"HOME=" + dir, "XDG_CONFIG_HOME=" + dir, "XDG_DATA_HOME=" + dir},
	}.Start(t)

	// The three have no common signal that they are listening.
	for timeout := time.After(proc.Patience); ; {
		if conn, err := net.Dial("tcp", address); err == nil {
			require.NoError(t, conn.Close())
			return "http://" + address
		}
		select {
		case <-server.Exited():
			t.Fatal(p.program, "did not start")
		case <-timeout:
			t.Fatal(p.program, "does not listen")
		case <-time.After(poll):
		}
	}
}
