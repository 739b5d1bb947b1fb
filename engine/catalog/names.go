package catalog

import (
	"encoding/binary"
	"maps"
	"slices"

	"freshet/rewrite/syntax"
)

// Names is an unchanging view of the names that may be real-time stream tables in one database.
type Names struct {
	known map[string]bool
	// announced holds the first bytes of the names in DDL that has not committed yet.
	announced []int32
	// deaf is set while announcements cannot reach this node.
	deaf bool
}

// Suspects reports whether an identifier may name a real-time stream table.
func (n *Names) Suspects(token syntax.Token) bool {
	if n.deaf || len(n.known)+len(n.announced) == 0 {
		return n.deaf
	}
	var buffer [syntax.MaxNameBytes]byte
	name := token.AppendName(buffer[:0])
	// Other bytes may be in another encoding, or cut in another place. Such names share one entry.
	if slices.ContainsFunc(name, func(c byte) bool { return c >= 0x80 }) {
		return n.known[nonASCII] || len(n.announced) > 0
	}
	return n.known[string(name)] || slices.Contains(n.announced, int32(binary.BigEndian.Uint32(buffer[:])))
}

// Settled reports whether no stream table is being created or changed.
func (n *Names) Settled() bool { return !n.deaf && len(n.announced) == 0 }

const nonASCII = "\x80"

func (n *Names) add(name string) {
	if slices.ContainsFunc([]byte(name), func(c byte) bool { return c >= 0x80 }) {
		name = nonASCII
	}
	n.known[name] = true
}

func (n *Names) equal(other *Names) bool {
	return n.deaf == other.deaf && slices.Equal(n.announced, other.announced) && maps.Equal(n.known, other.known)
}
