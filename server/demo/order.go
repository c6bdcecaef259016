package demo

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"mime"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/idem/idem/server/internal/jsonbody"
	"github.com/idem/idem/store/protocol"
)

const (
	maxOrderBytes  = 64 << 10
	maxAmount      = 99_999_999
	maxDescription = 500

	customerRule = "customer must be 1 to 64 letters, digits or characters from _.@+-"
)

var (
	currencyPattern = regexp.MustCompile(`^[A-Za-z]{3}$`)
	namePattern     = regexp.MustCompile(`^[A-Za-z0-9_.@+-]{1,64}$`)
)

// order is a request for a charge, as it was sent. Other fields are ignored.
type order struct {
	// Amount stays text until it is known to be an integer.
	Amount      jsontext.Value `json:"amount"`
	Currency    string         `json:"currency"`
	Customer    string         `json:"customer"`
	Description string         `json:"description"`
}

func readOrder(w http.ResponseWriter, r *http.Request) (Charge, *protocol.Problem) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxOrderBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return Charge{}, protocol.Problemf(protocol.TooLarge, "A charge has at most %d bytes.", maxOrderBytes)
	}
	var o order
	if err == nil {
		o, err = decodeOrder(r.Header, body)
	}
	if err != nil {
		return Charge{}, protocol.Problemf(protocol.MalformedPayload, "The body cannot be read: %v.", err)
	}
	return o.validate()
}

func decodeOrder(header http.Header, body []byte) (o order, err error) {
	mediaType, _, _ := mime.ParseMediaType(header.Get("Content-Type"))
	switch {
	case header.Get("Content-Encoding") != "":
		return o, errors.New("send it without a Content-Encoding")
	case mediaType == "application/json":
		err = jsonbody.Decode(body, &o)
		return o, err
	case mediaType != "application/x-www-form-urlencoded":
		return o, errors.New("its Content-Type must be application/json or application/x-www-form-urlencoded")
	}
	body = bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\ufeff")))
	if bytes.HasPrefix(body, []byte("{")) {
		return o, errors.New("it looks like JSON, so it needs Content-Type: application/json")
	}
	form, err := url.ParseQuery(string(body))
	if err != nil {
		return o, errors.New("it is not a valid form")
	}
	for _, name := range []string{"amount", "currency", "customer", "description"} {
		if len(form[name]) > 1 {
			return o, errors.New("it repeats " + name)
		}
	}
	return order{jsontext.Value(form.Get("amount")), form.Get("currency"), form.Get("customer"), form.Get("description")}, nil
}

func (o order) validate() (Charge, *protocol.Problem) {
	amount, err := strconv.ParseInt(string(o.Amount), 10, 64)
	charge := Charge{Amount: amount, Currency: strings.ToLower(o.Currency), Customer: cmp.Or(o.Customer, "guest"), Description: o.Description}
	switch {
	case err != nil || amount < 1 || amount > maxAmount:
		return charge, protocol.Problemf(protocol.InvalidPayload,
			"amount must be a whole number of the currency's minor unit, from 1 to %d: 1999 for $19.99.", maxAmount)
	case !currencyPattern.MatchString(o.Currency):
		return charge, protocol.NewProblem(protocol.InvalidPayload, "currency must be a three-letter code, such as usd.")
	case !namePattern.MatchString(charge.Customer):
		return charge, protocol.NewProblem(protocol.InvalidPayload, customerRule)
	case !utf8.ValidString(o.Description) || utf8.RuneCountInString(o.Description) > maxDescription || strings.ContainsFunc(o.Description, unicode.IsControl):
		return charge, protocol.Problemf(protocol.InvalidPayload, "description must be one line of UTF-8, of at most %d characters.", maxDescription)
	}
	return charge, nil
}
