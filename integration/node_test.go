package integration

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"

	"freshet/cmd/freshet/localpg"
)

// node is a freshet serve process that can be started again and again.
type node struct {
	program, id, listen, probes, dataDir string
	// flags are those beyond its addresses and its folder.
	flags   []string
	process *exec.Cmd
}

func newNode(dir, id string, flags ...string) (*node, error) {
	listen, listenErr := localpg.FreeAddress()
	probes, probesErr := localpg.FreeAddress()
	return &node{program: binary, id: id, listen: listen, probes: probes, dataDir: filepath.Join(dir, id), flags: flags}, errors.Join(listenErr, probesErr)
}

func (n *node) log() string { return tail(n.dataDir + ".log") }

func (n *node) wholeLog() string {
	text, _ := os.ReadFile(n.dataDir + ".log") // absent before the first start
	return string(text)
}

func (n *node) launch() error {
	log, err := os.OpenFile(n.dataDir+".log", os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	n.process = exec.Command(n.program, append([]string{"serve", "--listen", n.listen, "--http", n.probes, "--data-dir", n.dataDir}, n.flags...)...)
	n.process.Stderr = log
	return errors.Join(n.process.Start(), log.Close())
}

func (n *node) startNode() error {
	if err := n.launch(); err != nil {
		return err
	}
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if n.isReady() {
			return nil
		}
	}
	return errors.New("the node did not become ready:\n" + n.log())
}

func (n *node) isReady() bool { return httpStatus("http://"+n.probes+"/readyz") == http.StatusOK }

func (n *node) get(t tester, path string) string {
	response, err := http.Get("http://" + n.probes + path)
	require.NoError(t, err)
	body, err := io.ReadAll(response.Body)
	require.NoError(t, errors.Join(err, response.Body.Close()))
	return string(body)
}

func httpStatus(url string) int {
	response, err := http.Get(url)
	if err != nil || response.Body.Close() != nil {
		return 0
	}
	return response.StatusCode
}

// peakMiB returns the most memory that the node has held, where the system tells.
func (n *node) peakMiB(t tester) (peak float64, measured bool) {
	if runtime.GOOS != "linux" {
		return 0, false
	}
	return n.memoryMiB(t, "VmHWM"), true
}

// memoryMiB reads a field of the process's status in Linux.
func (n *node) memoryMiB(t tester, field string) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", n.process.Process.Pid))
	require.NoError(t, err)
	kibibytes, err := strconv.ParseFloat(string(regexp.MustCompile(field + `:\s*(\d+)`).FindSubmatch(status)[1]), 64)
	require.NoError(t, err)
	return kibibytes / 1024
}

func (n *node) signal(signal syscall.Signal) error { return n.process.Process.Signal(signal) }

func (n *node) stopNode(signal syscall.Signal) error {
	if n.process == nil {
		return nil
	}
	if err := errors.Join(n.signal(signal), n.wait()); signal != syscall.SIGKILL {
		return err
	}
	return nil
}

// wait returns an error unless the node exits with status 0, which a data race prevents.
func (n *node) wait() error {
	process := n.process
	n.process = nil
	if err := process.Wait(); err != nil {
		return fmt.Errorf("%s: %w\n%s", n.id, err, n.log())
	}
	return nil
}

func tail(path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		return err.Error()
	}
	return string(text[max(0, len(text)-4000):])
}
