package show

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/mattn/go-isatty"
)

const progressInterval = time.Second

// Progress prints what line returns, every second until stop is called. On a
// terminal each line replaces the last.
func Progress(w io.Writer, line func() string) (stop func()) {
	format, clean := "%s\n", ""
	if file, ok := w.(*os.File); ok && isatty.IsTerminal(file.Fd()) {
		format, clean = "\r\x1b[K%s", "\r\x1b[K"
	}
	quit, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		ticker := time.NewTicker(progressInterval)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				fmt.Fprintf(w, format, Escape(line()))
			case <-quit:
				fmt.Fprint(w, clean)
				return
			}
		}
	}()
	return func() {
		close(quit)
		<-done
	}
}
