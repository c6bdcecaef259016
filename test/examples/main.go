// Command examples runs the Go examples of docs/recipes.md, each of which has a file:
//
//	go run ./test/examples chi|gin|queue|provider [flags]
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/idem/idem/store"
)

type options struct {
	listen, dataDir, database, topic string
	leaseTTL, delay                  time.Duration
}

var examples = map[string]func(context.Context, options) error{
	"chi": withShop(serveChi), "gin": withShop(serveGin), "queue": withShop(consume), "provider": serveProvider,
}

func main() {
	if len(os.Args) < 2 || examples[os.Args[1]] == nil {
		fmt.Fprintln(os.Stderr, "usage: examples chi|gin|queue|provider [flags]")
		os.Exit(2)
	}
	var opts options
	flags := flag.NewFlagSet(os.Args[1], flag.ExitOnError)
	flags.StringVar(&opts.listen, "listen", "127.0.0.1:8080", "address to serve on")
	flags.StringVar(&opts.dataDir, "data-dir", "idem-data", "directory of idem's store")
	flags.StringVar(&opts.database, "database", os.Getenv("DATABASE_URL"), "URL of the PostgreSQL that has the charges")
	flags.StringVar(&opts.topic, "topic", "orders.jsonl", "the queue's messages, one a line")
	flags.DurationVar(&opts.leaseTTL, "lease-ttl", store.DefaultLeaseTTL, "how long a dead process keeps its keys locked")
	flags.DurationVar(&opts.delay, "delay", 0, "time that each charge takes, to leave room for a crash")
	_ = flags.Parse(os.Args[2:]) // it exits on an error

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := examples[os.Args[1]](ctx, opts); err != nil {
		log.Fatal(err)
	}
}

// serve runs an HTTP server until ctx ends and its open requests are answered.
func serve(ctx context.Context, address string, handler http.Handler) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	fmt.Printf("listening on http://%s\n", listener.Addr())
	srv := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	stopped := make(chan error, 1)
	context.AfterFunc(ctx, func() { stopped <- srv.Shutdown(context.Background()) })
	if err := srv.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return <-stopped
}
