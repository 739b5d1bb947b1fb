package web

import (
	_ "embed"
	"fmt"
	"html/template"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"freshet/engine/status"
)

const (
	plottedRefreshes      = 60
	plotWidth, plotHeight = 150, 28
)

//go:embed page.html
var pageHTML string

var page = template.Must(template.New("page").Funcs(template.FuncMap{
	"graph": layOut, "seconds": Seconds,
	"bytes": func(size float64) string { return humanize.IBytes(uint64(size)) },
	"lag": func(t status.StreamTable) plot {
		return plotOf(t, func(r status.Refresh) float64 { return float64(r.Changes) })
	},
	"times": func(t status.StreamTable) plot {
		return plotOf(t, func(r status.Refresh) float64 { return r.DurationMS })
	},
}).Parse(pageHTML))

// Seconds spells a duration to the millisecond.
func Seconds(seconds float64) string {
	return time.Duration(seconds * float64(time.Second)).Round(time.Millisecond).String()
}

func servePage(w http.ResponseWriter, _ *http.Request, report status.Report) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'")
	_ = page.Execute(w, report) // the client may be gone
}

// plot is a line through one value of each recent refresh.
type plot struct {
	Points string
	Peak   float64
}

func plotOf(table status.StreamTable, value func(status.Refresh) float64) (p plot) {
	values := []float64{0}
	for _, refresh := range table.Refreshes {
		values = append(values, value(refresh))
	}
	p.Peak, values = slices.Max(values), values[1:]
	var points []string
	for i, v := range values {
		points = append(points, fmt.Sprintf("%.1f,%.1f", float64(plotWidth*(i+1))/float64(len(values)), plotHeight*(1-v/max(p.Peak, 1))))
	}
	p.Points = strings.Join(points, " ")
	return p
}
