package main

import (
	"cmp"
	"fmt"
	"os"
	"os/user"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/idem/idem/store"
)

func (a *app) keysCommand() *cobra.Command {
	return group("keys", "Look up, settle, export and erase keys",
		a.getCommand(), a.listCommand(), a.watchCommand(), a.resolveCommand(), a.resumeCommand(), a.reconcileCommand(),
		a.exportCommand(), a.eraseCommand())
}

func parseID(text string) (store.ID, error) {
	id, err := store.ParseID(text)
	if err != nil {
		err = fmt.Errorf("%w: `idem keys get KEY` shows a key's ids", err)
	}
	return id, err
}

// safeToRepeat adds advice to the error of a command that stopped part of the way.
func safeToRepeat(err error) error {
	return fmt.Errorf("%w; it is safe to run the same command again", err)
}

// operator returns the name that was typed, or else user@host, and who the operating system
// says runs this. That has the user's number, since a number with no name gets the one in $USER.
func operator(typed string) (by, authenticated string) {
	host, _ := os.Hostname() // only shown to people
	me, err := user.Current()
	if err != nil {
		me = &user.User{Uid: strconv.Itoa(os.Getuid())}
	}
	name := cmp.Or(me.Username, me.Uid) + "@" + host
	return cmp.Or(typed, name), fmt.Sprintf("%s (uid %s)", name, me.Uid)
}
