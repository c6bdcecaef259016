package sqltx

import (
	"iter"
	"regexp"
	"strings"
)

// endsTransaction reports whether any statement in a query would commit or roll back
// the transaction. A rollback to a savepoint does neither.
func endsTransaction(query string, dialect Dialect) bool {
	var previous string
	var head []string // the statement's first tokens
	// The body of a trigger or a function holds statements of its own, and its END is
	// not a commit.
	inBody := false
	for token := range tokens(query, dialect) {
		switch {
		case token == ";":
			if !inBody && isEnding(head) {
				return true
			}
			head = head[:0]
		case inBody && token == "END" && (previous == ";" || previous == "ATOMIC"):
			inBody, head = false, append(head[:0], "CREATE")
		case opensBody(head, previous, token, dialect):
			inBody = true
		case len(head) < 3:
			head = append(head, token)
		}
		previous = token
	}
	return !inBody && isEnding(head)
}

func opensBody(head []string, previous, token string, dialect Dialect) bool {
	switch {
	case len(head) == 0 || head[0] != "CREATE":
		return false
	case dialect == SQLite:
		return token == "TRIGGER" && (previous == "CREATE" || previous == "TEMP" || previous == "TEMPORARY")
	}
	return previous == "BEGIN" && token == "ATOMIC"
}

func isEnding(head []string) bool {
	var word [3]string
	copy(word[:], head)
	switch word[0] {
	case "COMMIT", "END", "ABORT":
		return true
	case "ROLLBACK":
		return word[1] != "TO" && word[2] != "TO"
	case "PREPARE":
		return word[1] == "TRANSACTION" && word[2] != "AS" && word[2] != "("
	}
	return false
}

var (
	dollarQuote = regexp.MustCompile(`^\$([\pL_][\pL\pN_]*)?\$`)
	// escapedText is PostgreSQL's E'...', in which a backslash escapes a quote.
	escapedText = regexp.MustCompile(`(?s)^[Ee]'([^'\\]|\\.|'')*'`)
)

// byteOrderMark is a space to SQLite, unless it is inside a word. A script from a file may start with one.
const byteOrderMark = "\ufeff"

// tokens yields a query's words in upper case, and the first byte of anything else. It
// skips spaces and comments, and a quoted text is one token.
func tokens(query string, dialect Dialect) iter.Seq[string] {
	return func(yield func(string) bool) {
		for rest := query; rest != ""; {
			token := rest[:1]
			switch c := rest[0]; {
			case c <= ' ':
				token, rest = "", rest[1:]
			case dialect == SQLite && strings.HasPrefix(rest, byteOrderMark):
				token, rest = "", rest[len(byteOrderMark):]
			case strings.HasPrefix(rest, "--"):
				token, rest = "", afterLine(rest, dialect)
			case strings.HasPrefix(rest, "/*"):
				token, rest = "", afterComment(rest, dialect)
			case c == '\'' || c == '"' || c == '`' && dialect == SQLite:
				_, rest, _ = strings.Cut(rest[1:], token)
			case c == '[' && dialect == SQLite:
				_, rest, _ = strings.Cut(rest, "]")
			case c == '$' && dialect == Postgres && dollarQuote.MatchString(rest):
				quote := dollarQuote.FindString(rest)
				_, rest, _ = strings.Cut(rest[len(quote):], quote)
			case dialect == Postgres && strings.HasPrefix(rest[1:], "'") && escapedText.MatchString(rest):
				rest = rest[len(escapedText.FindString(rest)):]
			case isWordPart(rune(c)):
				after := strings.TrimLeftFunc(rest, isWordPart)
				token, rest = strings.ToUpper(rest[:len(rest)-len(after)]), after
			default:
				rest = rest[1:]
			}
			if token != "" && !yield(token) {
				return
			}
		}
	}
}

func isWordPart(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '_' || r == '$' || r >= 0x80
}

func afterLine(text string, dialect Dialect) string {
	ends := "\n"
	if dialect == Postgres {
		ends = "\r\n"
	}
	if i := strings.IndexAny(text, ends); i >= 0 {
		return text[i:]
	}
	return ""
}

// afterComment skips a block comment. Only PostgreSQL nests them.
func afterComment(text string, dialect Dialect) string {
	text = text[2:]
	for depth := 1; depth > 0 && text != ""; {
		switch {
		case strings.HasPrefix(text, "*/"):
			depth, text = depth-1, text[2:]
		case strings.HasPrefix(text, "/*") && dialect == Postgres:
			depth, text = depth+1, text[2:]
		default:
			text = text[1:]
		}
	}
	return text
}
