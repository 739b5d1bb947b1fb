package delta

import (
	"slices"
	"strings"
)

// list joins the non-empty items with commas.
func list(items ...string) string { return joinText(items, ", ") }

func joinText(items []string, separator string) string {
	return strings.Join(nonEmpty(items), separator)
}

func mapped[T, U any](items []T, f func(T) U) []U {
	results := make([]U, len(items))
	for i, item := range items {
		results[i] = f(item)
	}
	return results
}

// each renders the items as a list.
func each[T any](items []T, render func(T) string) string { return list(mapped(items, render)...) }

func qualify(qualifier string, columns []string) string {
	return each(columns, func(name string) string { return qualifier + name })
}

// clause returns a keyword with its text on a new line, or "" without text.
func clause(keyword, text string) string {
	if text == "" {
		return ""
	}
	return "\n" + keyword + " " + text
}

func where(conditions ...string) string { return clause("WHERE", joinText(conditions, " AND ")) }

// union returns the distinct names in order of first appearance.
func union(sets ...[]string) []string {
	var all []string
	for _, name := range slices.Concat(sets...) {
		if !slices.Contains(all, name) {
			all = append(all, name)
		}
	}
	return all
}

// among returns the names that are also in others.
func among(names, others []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !slices.Contains(others, name) })
}

func subset(names, others []string) bool { return len(among(names, others)) == len(names) }

// split returns the items that pass a test, and the rest.
func split[T any](items []T, test func(T) bool) (passed, rest []T) {
	for _, item := range items {
		if test(item) {
			passed = append(passed, item)
		} else {
			rest = append(rest, item)
		}
	}
	return passed, rest
}

// aliases returns a column alias list.
func aliases(columns []string) string {
	if len(columns) == 0 {
		return ""
	}
	return " (" + list(columns...) + ")"
}

// nonEmpty returns the names that are not "".
func nonEmpty(wanted []string) []string {
	return slices.DeleteFunc(slices.Clone(wanted), func(name string) bool { return name == "" })
}
