package integration

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var (
	sqlExample = regexp.MustCompile("(?s)```sql\n(.*?)```")
	// A statement ends a line. A comment there that starts with "gives" lists its rows.
	exampleStatement = regexp.MustCompile(`(?s)(.*?;)(?: +-- gives ([^\n]*)| +--[^\n]*)?\n`)
)

// runExamples runs the SQL of a page in order.
func runExamples(c *client, path string) {
	page, err := os.ReadFile(path)
	require.NoError(c.t, err)
	for _, example := range sqlExample.FindAllStringSubmatch(string(page), -1) {
		for _, statement := range exampleStatement.FindAllStringSubmatch(example[1], -1) {
			if statement[2] == "" {
				c.exec(statement[1])
			} else {
				c.await(statement[1], strings.ReplaceAll(statement[2], ", ", "\n"))
			}
		}
	}
}

// TestTheExamplesInTheManual gives each page a database that holds the README's example.
func TestTheExamplesInTheManual(t *testing.T) {
	t.Parallel()
	pages, err := filepath.Glob("../docs/*.md")
	require.NoError(t, err)
	require.NotEmpty(t, pages)
	for _, page := range pages {
		text, err := os.ReadFile(page)
		require.NoError(t, err)
		for _, link := range regexp.MustCompile(`\]\(([^)#:]+)[)#]`).FindAllStringSubmatch(string(text), -1) {
			_, err := os.Stat(filepath.Join("../docs", link[1]))
			require.NoError(t, err, page)
		}
		if sqlExample.Match(text) {
			t.Run(filepath.Base(page), func(t *testing.T) {
				db := walSite(t).newDatabase(t)
				newShop(db, 1000)
				runExamples(db.client, "../README.md")
				runExamples(db.client, page)
			})
		}
	}
}
