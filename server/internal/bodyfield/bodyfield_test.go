package bodyfield

import (
	"bytes"
	"mime/multipart"
	"net/url"
	"testing"

	"github.com/stretchr/testify/require"
)

func texts(fields Fields) (found []string, err error) {
	err = fields([]string{"a", "id"}, func(v Value) error {
		found = append(found, v.Text)
		return nil
	})
	return found, err
}

// FuzzForm checks that a handler's parser sees the values that idem does.
func FuzzForm(f *testing.F) {
	for _, seed := range []string{"a[id]=k&a%5Bid%5D=l+%F6&a[id]", "x=%&a[id]=k;1", "a[id]=%", "&&="} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, query string) {
		ours, err := texts(OfQuery(query))
		if theirs, theirErr := url.ParseQuery(query); theirErr == nil {
			require.NoError(t, err)
			require.Equal(t, theirs["a[id]"], ours)
		}
	})
}

// FuzzMultipart does the same, unless the field is a file.
func FuzzMultipart(f *testing.F) {
	f.Add([]byte("--b\r\nContent-Disposition: form-data; name=\"a[id]\"\r\n\r\nk\r\n--b--\r\n"))
	f.Add([]byte("--b\r\nX: 1\r\n"))
	f.Fuzz(func(t *testing.T, body []byte) {
		ours, err := texts(parts{body, "b"}.each)
		theirs, theirErr := multipart.NewReader(bytes.NewReader(body), "b").ReadForm(int64(len(body)) + 1)
		if theirErr == nil && theirs.File["a[id]"] == nil {
			require.NoError(t, err)
			require.Equal(t, theirs.Value["a[id]"], ours)
		}
	})
}

func TestAnErrorQuotesNothingOfTheBody(t *testing.T) {
	for contentType, body := range map[string]string{
		"application/x-www-form-urlencoded": "a[id]=secret%zz", "multipart/form-data; boundary=b": "--b\r\nsecret\r\n\r\n",
		"application/jwt": "secret", "application/json": `{"a":secret}`,
	} {
		_, err := texts(Of(contentType, []byte(body)))
		require.Error(t, err, contentType)
		require.NotContains(t, err.Error(), "secret")
	}
}
