package config

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/webhook"
	"github.com/idem/idem/store/sqlconn"
	"github.com/idem/idem/store/sqltx"
)

// Ledger is a database with sqltx's table.
type Ledger struct {
	// Name is sqltx.Config.Name, by which routes and records refer to the database.
	Name string
	// Target is a postgres:// URL or the path of a SQLite file.
	Target string
}

// ledgerName matches the start of NAME=DATABASE. A URL's scheme has a colon, so it
// never matches.
var ledgerName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,47}=`)

func parseLedger(text string) Ledger {
	if !ledgerName.MatchString(text) {
		return Ledger{sqltx.Name, text}
	}
	name, target, _ := strings.Cut(text, "=")
	return Ledger{name, target}
}

// ledgers separates its items by lines, since a URL with several hosts has commas.
func ledgers(target *[]Ledger) pflag.Value {
	return &list[Ledger]{target, kindLedger, "\n", func(text string) (Ledger, error) { return parseLedger(text), nil }}
}

func hasLedger(ledgers []Ledger, name string) bool {
	return slices.ContainsFunc(ledgers, func(l Ledger) bool { return l.Name == name })
}

func checkLedgers(ledgers []Ledger) error {
	for i, ledger := range ledgers {
		name := strings.ToLower(ledger.Name)
		switch {
		case hasLedger(ledgers[:i], ledger.Name):
			return fmt.Errorf("two databases are named %s: write each as NAME=DATABASE, with a name of its own", ledger.Name)
		case name == server.NoReconciler, name == server.Rerun, strings.HasPrefix(name+"-", webhook.DefaultName+"-"):
			return fmt.Errorf("the name %s is that of another kind of reconciler: choose another", ledger.Name)
		}
		db, err := sqlconn.Open(ledger.Target)
		if err == nil {
			err = db.Close()
		}
		if err != nil {
			return err
		}
	}
	return nil
}
