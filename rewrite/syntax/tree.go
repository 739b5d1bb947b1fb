package syntax

import (
	"errors"
	"fmt"
	"sync"

	"github.com/jackc/pgx/v5/pgconn"
	pg "github.com/pganalyze/pg_query_go/v6"
	"github.com/pganalyze/pg_query_go/v6/parser"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// MaxDepth bounds the nesting of SQL that we parse. The parser's C code overflows its stack far beyond it.
const MaxDepth = 2000

// Parse returns the tree of one statement. Its errors are *pgconn.PgError.
func Parse(sql string) (*pg.Node, error) {
	if depth([]byte(sql)) > MaxDepth {
		return nil, &pgconn.PgError{
			Code: "54001", Message: fmt.Sprintf("statement is nested more than %d levels deep", MaxDepth),
			Hint: "Split long chains of operators, joins or set operations.",
		}
	}
	tree, err := pg.Parse(sql)
	if err != nil {
		refusal := &pgconn.PgError{Code: "42601", Message: err.Error()}
		if syntaxErr, ok := errors.AsType[*parser.Error](err); ok {
			refusal.Position = int32(syntaxErr.Cursorpos)
		}
		return nil, refusal
	}
	if len(tree.Stmts) != 1 {
		return nil, &pgconn.PgError{Code: "42601", Message: "cannot insert multiple commands into a prepared statement"}
	}
	return tree.Stmts[0].Stmt, nil
}

// treeVersion is the version with which the parser stamps its trees, and which the deparser demands.
var treeVersion = sync.OnceValue(func() int32 {
	empty, _ := pg.Parse("") // cannot fail
	return empty.Version
})

// Deparse returns the text of a statement. It may leave out parentheses that matter.
func Deparse(statement *pg.Node) (string, error) {
	return pg.Deparse(&pg.ParseResult{Version: treeVersion(), Stmts: []*pg.RawStmt{{Stmt: statement}}})
}

// depth bounds the depth of the parse tree from above: within one list item each operator or word can add a level.
func depth(sql []byte) int {
	type level struct{ outer, chained, item int }
	var open []level
	var current level
	deepest := 0
	scanner := Scanner{SQL: sql}
	for token := scanner.Next(); token.Kind != End; token = scanner.Next() {
		switch {
		case token.IsAny("(", "[", "case"):
			open = append(open, current)
			current = level{outer: current.outer + current.chained + current.item + 1}
		case token.IsAny(")", "]", "end") && len(open) > 0:
			current, open = open[len(open)-1], open[:len(open)-1]
		case token.IsAny(",", "and", "or", "when"):
			current.item = 0
		case token.IsAny("union", "intersect", "except", "join"):
			current.chained, current.item = current.chained+1, 0
		case token.Kind == Word || token.Kind == Symbol:
			current.item++
		}
		deepest = max(deepest, current.outer+current.chained+current.item)
	}
	return deepest
}

// Walk calls visit for a message and, where visit returns true, for the messages inside it.
func Walk(message proto.Message, visit func(proto.Message) bool) {
	if message.ProtoReflect().IsValid() && visit(message) {
		WalkChildren(message, visit)
	}
}

// WalkChildren walks the messages inside a message, in the order of their fields.
func WalkChildren(message proto.Message, visit func(proto.Message) bool) {
	tree := message.ProtoReflect()
	if _, ok := message.(*pg.Node); ok {
		if field := tree.WhichOneof(tree.Descriptor().Oneofs().Get(0)); field != nil {
			Walk(tree.Get(field).Message().Interface(), visit)
		}
		return
	}
	fields := tree.Descriptor().Fields()
	for i := range fields.Len() {
		switch field := fields.Get(i); {
		case field.Kind() != protoreflect.MessageKind || !tree.Has(field):
		case field.IsList():
			list := tree.Get(field).List()
			for j := range list.Len() {
				Walk(list.Get(j).Message().Interface(), visit)
			}
		default:
			Walk(tree.Get(field).Message().Interface(), visit)
		}
	}
}

// Find returns every message of one type in a tree, outermost first.
func Find[T proto.Message](message proto.Message) []T {
	var found []T
	Walk(message, func(m proto.Message) bool {
		if match, ok := m.(T); ok {
			found = append(found, match)
		}
		return true
	})
	return found
}

// Strings returns the values of a list of string nodes. Any other node gives "".
func Strings(nodes []*pg.Node) []string {
	values := make([]string, len(nodes))
	for i, node := range nodes {
		values[i] = node.GetString_().GetSval()
	}
	return values
}
