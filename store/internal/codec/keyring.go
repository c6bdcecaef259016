package codec

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/idem/idem/store/record"
)

const (
	secretLen = 32
	keyIDLen  = 4
)

// Keyring holds the keys that encrypt stored responses with AES-256-GCM. The
// first one encrypts, and all of them decrypt.
type Keyring struct {
	current keyID
	secrets map[keyID][]byte
}

// keyID is derived from the key, so a key file needs no names.
type keyID [keyIDLen]byte

// ParseKeyring reads a key file: on each line 32 random bytes in base64, as
// "openssl rand -base64 32" prints them. Blank lines and lines that start with
// "#" are skipped.
func ParseKeyring(text string) (*Keyring, error) {
	ring := &Keyring{secrets: map[keyID][]byte{}}
	for i, line := range strings.Split(strings.TrimPrefix(text, "\ufeff"), "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		secret, err := base64.StdEncoding.DecodeString(line)
		if err != nil || len(secret) != secretLen {
			return nil, fmt.Errorf("%w: line %d is not 32 bytes in base64: make a key with `openssl rand -base64 32`", record.ErrInvalid, i+1)
		}
		sum := sha256.Sum256(append([]byte("idem key id"), secret...))
		id := keyID(sum[:keyIDLen])
		if len(ring.secrets) == 0 {
			ring.current = id
		}
		ring.secrets[id] = secret
	}
	if len(ring.secrets) == 0 {
		return nil, fmt.Errorf("%w: the key file has no key: make one with `openssl rand -base64 32`", record.ErrInvalid)
	}
	return ring, nil
}

// KeyIDs names a ring's keys, and first the one that encrypts. The ring may be nil.
func KeyIDs(k *Keyring) []string {
	if k == nil {
		return nil
	}
	ids := []string{hex.EncodeToString(k.current[:])}
	for id := range k.secrets {
		if id != k.current {
			ids = append(ids, hex.EncodeToString(id[:]))
		}
	}
	return ids
}

// recordCipher derives a key for one record. That binds a response to its id, and keeps
// each key far below GCM's limit of 2^32 random nonces.
func recordCipher(secret []byte, id record.ID) cipher.AEAD {
	// These fail only for lengths other than the constant ones used here.
	key, _ := hkdf.Expand(sha256.New, secret, "idem response "+string(id[:]), secretLen)
	block, _ := aes.NewCipher(key)
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return aead
}

// seal appends the key's id, a nonce and the ciphertext to dst.
func (k *Keyring) seal(dst []byte, id record.ID, plain []byte) []byte {
	dst = append(dst, k.current[:]...)
	return recordCipher(k.secrets[k.current], id).Seal(dst, nil, plain, id[:])
}

func (k *Keyring) open(id record.ID, sealed []byte) ([]byte, error) {
	if len(sealed) < keyIDLen {
		return nil, fmt.Errorf("%w: it is cut short", record.ErrNoKey)
	}
	name := keyID(sealed[:keyIDLen])
	if k == nil || k.secrets[name] == nil {
		return nil, fmt.Errorf("%w: key %x is not among the encryption keys", record.ErrNoKey, name)
	}
	plain, err := recordCipher(k.secrets[name], id).Open(nil, nil, sealed[keyIDLen:], id[:])
	if err != nil {
		return nil, fmt.Errorf("%w: it was altered, or belongs to another record", record.ErrNoKey)
	}
	return plain, nil
}
