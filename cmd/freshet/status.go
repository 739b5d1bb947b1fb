package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/dustin/go-humanize"

	"freshet/cmd/freshet/web"
	"freshet/engine/status"
)

type statusCommand struct {
	HTTP string `default:"127.0.0.1:6480" help:"The HTTP address of a running node."`
	JSON bool   `help:"Print JSON."`
}

func (statusCommand) Help() string {
	return "Example:\n\n    freshet status --json | jq '.databases[].stream_tables[] | {name, pending_changes}'"
}

func (c *statusCommand) Run(ctx context.Context) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+strings.TrimPrefix(c.HTTP, "http://")+"/status.json", nil)
	if err != nil {
		return fmt.Errorf("--http: %w", err)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return fmt.Errorf("no node answers at %s; start one, or name its address with --http: %w", c.HTTP, err)
	}
	var report status.Report
	if err := errors.Join(json.NewDecoder(response.Body).Decode(&report), response.Body.Close()); err != nil {
		return fmt.Errorf("%s is not the HTTP address of a node: %w", c.HTTP, err)
	}
	if c.JSON {
		encoder := json.NewEncoder(os.Stdout)
		encoder.SetIndent("", "  ")
		err = encoder.Encode(report)
	} else {
		for _, database := range report.Databases {
			err = errors.Join(err, printDatabase(database))
		}
	}
	if len(report.Unreachable) > 0 {
		return fmt.Errorf("the node cannot reach %q; its log says why", report.Unreachable)
	}
	return err
}

func printDatabase(database status.Database) error {
	var text strings.Builder
	fmt.Fprintf(&text, "Database %s", printable(database.Name))
	if capture := database.Capture; capture != nil {
		fmt.Fprintf(&text, ": capture is %s behind, and retains %s of WAL", humanize.IBytes(uint64(capture.BehindBytes)), humanize.IBytes(uint64(capture.RetainedBytes)))
	}
	text.WriteString("\n\nNODE\tROLE\tADDRESS\n")
	for _, node := range database.Nodes {
		fmt.Fprintf(&text, "%s\t%s\t%s\n", node.ID, node.Role, node.Address)
	}
	text.WriteString("\nSTREAM TABLE\tSTATUS\tPENDING\tSTALENESS\n")
	for _, table := range database.StreamTables {
		fmt.Fprintf(&text, "%s\t%s\t%d\t%s\n", printable(table.Name), table.Status, table.PendingChanges, web.Seconds(table.StalenessSeconds))
	}
	columns := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, err := fmt.Fprintln(columns, text.String())
	err = errors.Join(err, columns.Flush())
	for _, finding := range database.Findings {
		printFinding(finding)
	}
	return err
}

// printable keeps a user's name from steering the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}
