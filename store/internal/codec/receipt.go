package codec

import (
	"crypto/sha256"
	"encoding/binary"
	"hash/crc32"

	"github.com/idem/idem/store/record"
)

// Sum is a checksum as the archive's tables hold it. Rows from format 1 have 0, and so
// has one row in 2^32 by chance. Those go unchecked.
type Sum int32

// RowSum is the checksum of a row in the archive, from its columns.
func RowSum(id record.ID, numbers []int64, texts ...[]byte) Sum {
	b := make([]byte, 0, 128)
	for _, n := range numbers {
		b = binary.AppendVarint(b, n)
	}
	for _, text := range texts {
		b = append(binary.AppendUvarint(b, uint64(len(text))), text...)
	}
	return Sum(checksum(id, b))
}

// Check compares a stored sum with the one that its row has now.
func (s Sum) Check(now Sum) error {
	if s != 0 && s != now {
		return errChecksum
	}
	return nil
}

// EndpointSumLen is the length of an EndpointSum.
const EndpointSumLen = crc32.Size

// EndpointSum stands for an endpoint in a receipt, which does not keep the text.
func EndpointSum(endpoint string) []byte {
	return binary.BigEndian.AppendUint32(nil, crc32.Checksum([]byte(endpoint), castagnoli))
}

// LabelSum stands for a label in an index, which does not keep its text.
func LabelSum(l record.Label) int64 {
	sum := sha256.Sum256([]byte(l.String()))
	return int64(binary.BigEndian.Uint64(sum[:]))
}
