package config

import (
	"errors"
	"fmt"
	"os"
	"strings"
)

// Secret is given as it is, or in a file, which keeps it out of the process list.
type Secret struct{ text, file string }

// reveal returns the secret that the settings name and name-file give.
func (s *Settings) reveal(name string, secret Secret) (string, error) {
	if secret.file == "" {
		return secret.text, nil
	}
	if secret.text != "" {
		return "", s.Blame(name, fmt.Errorf("give the secret or its file (%s), not both", s.where(name+"-file")))
	}
	data, err := os.ReadFile(secret.file)
	text := strings.TrimSpace(strings.TrimPrefix(string(data), "\ufeff"))
	if err == nil && text == "" {
		err = errors.New("the file is empty")
	}
	return text, s.Blame(name+"-file", err)
}
