package capture

import (
	"encoding/binary"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestWidenPicksTheNearestEpoch(t *testing.T) {
	const epoch = 1 << 32
	require.EqualValues(t, 3*epoch+5, widen(5, 3*epoch-10))
	require.EqualValues(t, 3*epoch-10, widen(epoch-10, 3*epoch+5))
	require.EqualValues(t, 700, widen(700, 900))
}

// tuple encodes values, of which "\x00n" is NULL and "\x00u" an untouched TOAST value.
func tuple(tag byte, values ...string) []byte {
	encoded := binary.BigEndian.AppendUint16([]byte{tag}, uint16(len(values)))
	for _, value := range values {
		if value != "" && value[0] == 0 {
			encoded = append(encoded, value[1])
		} else {
			encoded = append(binary.BigEndian.AppendUint32(append(encoded, 't'), uint32(len(value))), value...)
		}
	}
	return encoded
}

func rowMessage(kind byte, tuples ...[]byte) []byte {
	return append([]byte{kind, 0, 0, 0, 1}, slices.Concat(tuples...)...)
}

// newDecoder stands inside transaction 9, and captures the column body of a table (id, body).
func newDecoder() *decoder {
	return &decoder{
		batch: &batch{}, xid: 9, commitAt: 1, inTransaction: true,
		layouts:   layouts{1: {{Attnums: []int16{2}, Names: [][]byte{[]byte("body")}, Types: []uint32{25}}}},
		relations: map[uint32]*relation{1: {columns: []column{{"id", 23}, {"body", 25}}}},
	}
}

func TestRowsBecomeCopyText(t *testing.T) {
	for want, message := range map[string][]byte{
		"9\t1\ta\\tb\\\\\n":         rowMessage('I', tuple('N', "1", "a\tb\\")),
		"9\t-1\t\\N\n":              rowMessage('D', tuple('O', "1", "\x00n")),
		"9\t-1\t\n9\t1\t\\N\n":      rowMessage('U', tuple('O', "1", ""), tuple('N', "1", "\x00n")),
		"":                          rowMessage('U', tuple('O', "1", "long"), tuple('N', "2", "\x00u")),
		"9\t0\t\\N\n" /* marker */ : rowMessage('D', tuple('K', "1", "\x00n")),
	} {
		d := newDecoder()
		_, err := d.decode(message, &d.layouts)
		require.NoError(t, err)
		require.Equal(t, want, string(d.batch.rowsOf(d.layouts[1][0]).text))
	}
}

func TestTruncatedMessagesAreErrors(t *testing.T) {
	message := rowMessage('U', tuple('O', "1", "old"), tuple('N', "1", "new"))
	for length := range len(message) {
		d := newDecoder()
		if _, err := d.decode(message[:length], &d.layouts); length != 5 { // no old row at all makes a marker
			require.Error(t, err, length)
		}
	}
}

// FuzzDecode gives the decoder any two messages. Whatever they put in the batch must be whole rows of the buffer.
func FuzzDecode(f *testing.F) {
	described := []byte("R\x00\x00\x00\x01public\x00t\x00f\x00\x01\x01body\x00\x00\x00\x00\x19\xff\xff\xff\xff")
	f.Add(described, rowMessage('I', tuple('N', "a\n")))
	f.Add(rowMessage('U', tuple('O', "1", "long"), tuple('N', "2", "\x00u")), []byte("T\x00\x00\x00\x01\x00\x00\x00\x00\x01"))
	for length := range described {
		f.Add(described[:length], []byte{})
	}
	f.Fuzz(func(t *testing.T, first, second []byte) {
		d := newDecoder()
		if _, err := d.decode(first, &d.layouts); err == nil {
			_, _ = d.decode(second, &d.layouts)
		}
		for row := range strings.Lines(string(d.batch.rowsOf(d.layouts[1][0]).text)) {
			require.Regexp(t, `^\d+\t(0|1|-1)\t[^\t\r\n]*\n$`, row)
		}
	})
}
