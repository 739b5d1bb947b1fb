// Package localpg runs a throwaway Postgres server from installed binaries, for freshet dev and for tests.
package localpg

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

const passwordFile = "password"

// Server is a Postgres cluster in a temporary folder. It listens on loopback only and asks for a password.
type Server struct {
	Dir, Address, Password string

	bin string
	// account is set for root, as whom Postgres refuses to run.
	account *syscall.Credential
}

// Start creates and starts a server with settings of the form name=value. An empty bin means the newest installed server.
func Start(ctx context.Context, bin string, settings ...string) (_ *Server, err error) {
	if bin == "" {
		if bin, err = findBin(); err != nil {
			return nil, err
		}
	}
	s := &Server{bin: bin, Password: strings.ToLower(rand.Text())}
	return s.start(ctx, settings, "initdb", "--username=postgres", "--auth=scram-sha-256", "--pwfile="+passwordFile, "--encoding=UTF8", "--no-locale")
}

// StartStandby starts a copy of the server that follows it through a slot named standby.
func (s *Server) StartStandby(ctx context.Context, settings ...string) (*Server, error) {
	standby := &Server{bin: s.bin, Password: s.Password}
	return standby.start(ctx, settings, "pg_basebackup", "--dbname="+s.URL(s.Address, "postgres"),
		"--checkpoint=fast", "--write-recovery-conf", "--create-slot", "--slot=standby")
}

// start has a program make the data folder, and starts the server on it.
func (s *Server) start(ctx context.Context, settings []string, program string, args ...string) (_ *Server, err error) {
	if s.Address, err = FreeAddress(); err != nil {
		return nil, err
	}
	if s.Dir, err = os.MkdirTemp("", "freshet-"); err != nil {
		return nil, err
	}
	if err = s.prepareDir(); err == nil {
		err = s.Run(ctx, program, append(args, "--no-sync")...)
	}
	if err == nil {
		err = s.configure(settings)
	}
	if err == nil {
		err = s.Control(ctx, "start")
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(s.Dir))
	}
	return s, nil
}

func findBin() (string, error) {
	if initdb, err := exec.LookPath("initdb"); err == nil {
		return filepath.Dir(initdb), nil
	}
	for _, pattern := range []string{"/usr/lib/postgresql/*/bin", "/opt/homebrew/opt/postgresql@*/bin", "/usr/local/opt/postgresql@*/bin"} {
		if found, _ := filepath.Glob(pattern + "/initdb"); len(found) > 0 { // the patterns are well formed
			return filepath.Dir(slices.Max(found)), nil
		}
	}
	return "", errors.New("no PostgreSQL server is installed: install one, or name its folder with --pg-bin")
}

func (s *Server) prepareDir() error {
	password := filepath.Join(s.Dir, passwordFile)
	if err := os.WriteFile(password, []byte(s.Password), 0o600); err != nil {
		return err
	}
	if os.Geteuid() == 0 {
		nobody, err := user.Lookup("nobody")
		if err != nil {
			return err
		}
		uid, uidErr := strconv.Atoi(nobody.Uid)
		gid, gidErr := strconv.Atoi(nobody.Gid)
		if err := errors.Join(uidErr, gidErr, os.Chown(s.Dir, uid, gid), os.Chown(password, uid, gid)); err != nil {
			return err
		}
		s.account = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	}
	return nil
}

func (s *Server) configure(settings []string) error {
	host, port, _ := net.SplitHostPort(s.Address) // from a listener
	settings = append([]string{"listen_addresses='" + host + "'", "port=" + port, "unix_socket_directories=''"}, settings...)
	file, err := os.OpenFile(filepath.Join(s.Dir, "data", "postgresql.auto.conf"), os.O_APPEND|os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(file, strings.Join(settings, "\n"))
	return errors.Join(err, file.Close())
}

// Program returns the path of one of the server's programs.
func (s *Server) Program(name string) string { return filepath.Join(s.bin, name) }

// Run runs one of the server's programs on its data folder.
func (s *Server) Run(ctx context.Context, program string, args ...string) error {
	command := exec.CommandContext(ctx, s.Program(program), append([]string{"-D", filepath.Join(s.Dir, "data")}, args...)...)
	command.Dir, command.SysProcAttr = s.Dir, &syscall.SysProcAttr{Credential: s.account}
	if output, err := command.CombinedOutput(); err != nil {
		log, _ := os.ReadFile(s.LogFile()) // absent before the first start
		return fmt.Errorf("%s: %w\n%s%s", program, err, output, log)
	}
	return nil
}

// LogFile returns the path of the server's log.
func (s *Server) LogFile() string { return filepath.Join(s.Dir, "postgres.log") }

// Control runs a pg_ctl command and waits for it.
func (s *Server) Control(ctx context.Context, args ...string) error {
	return s.Run(ctx, "pg_ctl", append([]string{"--wait", "--log=" + s.LogFile()}, args...)...)
}

// URL returns the superuser's connection string for the server, or for a proxy in front of it.
func (s *Server) URL(address, database string) string {
	return fmt.Sprintf("postgres://postgres:%s@%s/%s", s.Password, address, database)
}

// Remove stops the server and deletes its data.
func (s *Server) Remove() error {
	return errors.Join(s.Control(context.Background(), "stop", "--mode=immediate"), os.RemoveAll(s.Dir))
}
