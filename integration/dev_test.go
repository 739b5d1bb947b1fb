package integration

import (
	"bufio"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"freshet/cmd/freshet/localpg"
)

func TestDevRunsTheExampleInTheREADME(t *testing.T) { runsTheExample(t, binary) }

// TestInstalling builds twice, so it runs only when asked for. It tests what has been committed.
func TestInstalling(t *testing.T) {
	if os.Getenv("FRESHET_TEST_INSTALL") == "" {
		t.Skip("make test-install runs it")
	}
	dir := t.TempDir()
	shell := func(script string) {
		command := exec.Command("sh", "-ec", script)
		command.Env = append(os.Environ(), "DIR="+dir)
		output(t, command)
	}
	shell(`git clone -q "file://$(cd .. && pwd)" "$DIR/clone"; cd "$DIR/clone"; GOBIN="$DIR/installed" go install ./cmd/freshet
		make dist; cd dist; sha256sum -c SHA256SUMS; mkdir "$DIR/unpacked"; tar -xzf *.tar.gz --strip-components=1 -C "$DIR/unpacked"
		rm -rf "$DIR/clone"; cd "$DIR/unpacked"; ls LICENSE CHANGELOG.md docs/running.md packaging/freshet.service`)
	for _, folder := range []string{"installed", "unpacked"} {
		t.Run(folder, func(t *testing.T) { runsTheExample(t, filepath.Join(dir, folder, "freshet")) })
	}
}

func runsTheExample(t *testing.T, program string) {
	probes, err := localpg.FreeAddress()
	require.NoError(t, err)
	dev := exec.Command(program, "dev", "--listen", "127.0.0.1:0")
	dev.Dir, dev.Env, dev.Stderr = t.TempDir(), append(os.Environ(), "FRESHET_HTTP="+probes), os.Stderr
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

	user := connect(t, url)
	user.exec("SET freshet.on_fallback = 'error'")
	runExamples(user, "../README.md")
	user.expect("SELECT sum(count) FROM totals", "1000001")
	user.expect("SELECT name, status FROM freshet.stream_tables", "customer_spend|active", "daily_sales|active", "totals|active")
}
