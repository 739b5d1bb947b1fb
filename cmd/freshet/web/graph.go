package web

import (
	"fmt"

	"freshet/engine/status"
)

const (
	boxWidth, boxHeight = 210, 28
	columnStep, rowStep = boxWidth + 90, boxHeight + 12
	maxLabelRunes       = 28
)

// graph has sources on the left, and each stream table to the right of all that it reads.
type graph struct {
	Width, Height int
	Boxes         []*box
	// Edges are SVG paths.
	Edges []string
}

type box struct {
	Name, Label, Status string
	X, Y                int
}

func layOut(tables []status.StreamTable) (g graph) {
	streams, placed, filled := map[string]status.StreamTable{}, map[string]*box{}, map[int]int{}
	for _, table := range tables {
		streams[table.Name] = table
	}
	var place func(name string) *box
	place = func(name string) *box {
		if placed[name] != nil {
			return placed[name]
		}
		b := &box{Name: name, Label: name, Status: streams[name].Status}
		placed[name] = b
		if runes := []rune(name); len(runes) > maxLabelRunes {
			b.Label = string(runes[:maxLabelRunes-1]) + "…"
		}
		for _, read := range streams[name].Reads {
			b.X = max(b.X, place(read).X+columnStep)
		}
		b.Y = filled[b.X]
		filled[b.X] += rowStep
		for _, read := range streams[name].Reads {
			from := placed[read]
			g.Edges = append(g.Edges, fmt.Sprintf("M%[1]d %[2]d C%[3]d %[2]d %[3]d %[5]d %[4]d %[5]d",
				from.X+boxWidth, from.Y+boxHeight/2, b.X-(columnStep-boxWidth)/2, b.X, b.Y+boxHeight/2))
		}
		g.Boxes, g.Width, g.Height = append(g.Boxes, b), max(g.Width, b.X+boxWidth), max(g.Height, b.Y+boxHeight)
		return b
	}
	for _, table := range tables {
		place(table.Name)
	}
	return g
}
