// Command idem runs a retried payment once. It is a gateway in front of an API, a
// key API for code in any language, and the tools to operate their store.
package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	ctx, restoreSignals := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal asks for a clean stop, and a second one ends the process.
	context.AfterFunc(ctx, restoreSignals)
	log.SetOutput(withoutBodies{os.Stderr})
	a := &app{in: os.Stdin, out: os.Stdout, err: os.Stderr, environ: os.Environ()}
	os.Exit(a.run(ctx, os.Args[1:]))
}

// withoutBodies cuts the one message in which net/http quotes a response: the bytes
// that an upstream sent past its Content-Length.
type withoutBodies struct{ io.Writer }

func (w withoutBodies) Write(line []byte) (int, error) {
	if message, _, quotes := bytes.Cut(line, []byte(" starting with ")); quotes {
		_, err := fmt.Fprintf(w.Writer, "%s\n", message)
		return len(line), err
	}
	return w.Writer.Write(line)
}
