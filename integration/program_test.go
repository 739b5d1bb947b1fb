package integration

import (
	"testing"

	"github.com/sebdah/goldie/v2"
)

// TestGeneratedProgram keeps the README example's program where a change to it can be read. -update rewrites it.
func TestGeneratedProgram(t *testing.T) {
	db := walSite(t).newDatabase(t)
	newShop(db, 10_000)
	db.stream("totals", totalsQuery)
	program := db.direct(t, "service").value(`SELECT format(E'-- %s%s', proname, prosrc) FROM pg_proc WHERE proname ~ '^t1_b\d+_'`)
	goldie.New(t, goldie.WithNameSuffix(".sql")).Assert(t, "totals-program", []byte(program))
}
