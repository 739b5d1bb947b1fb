package integration

import (
	"bufio"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"freshet/cmd/freshet/localpg"
)

func TestDevRunsTheExampleInTheREADME(t *testing.T) {
	probes, err := localpg.FreeAddress()
	require.NoError(t, err)
	dev := exec.Command(binary, "dev", "--listen", "127.0.0.1:0")
	dev.Env, dev.Stderr = append(os.Environ(), "FRESHET_HTTP="+probes), os.Stderr
	output, err := dev.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, dev.Start())
	t.Cleanup(func() {
		require.NoError(t, dev.Process.Signal(syscall.SIGINT))
		require.NoError(t, dev.Wait())
	})
	var url string
	for lines := bufio.NewScanner(output); url == "" && lines.Scan(); {
		_, url, _ = strings.Cut(strings.TrimSuffix(lines.Text(), "'"), "psql '")
	}
	require.NotEmpty(t, url)
	require.Equal(t, http.StatusOK, httpStatus("http://"+probes+"/readyz"))

	readme, err := os.ReadFile("../README.md")
	require.NoError(t, err)
	user := connect(t, url)
	user.exec("SET freshet.on_fallback = 'error'")
	for statement := range strings.SplitSeq(string(regexp.MustCompile("(?s)```sql\n(.*?)```").FindSubmatch(readme)[1]), ";") {
		user.exec(statement)
	}
	user.expect("SELECT sum(count) FROM totals", "1000001")
	user.expect("SELECT name, status FROM freshet.stream_tables", "customer_spend|active", "daily_sales|active", "totals|active")
}
