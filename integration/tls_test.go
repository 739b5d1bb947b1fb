package integration

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
)

// writeCertificate makes a self-signed certificate for loopback in the server's folder, where Postgres can read it too.
func (s *site) writeCertificate(t *testing.T, file, name string) (certificate, key string) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true,
	}
	signed, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	require.NoError(t, err)
	encoded, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(t, err)
	certificate, key = filepath.Join(s.server.Dir, file+".crt"), filepath.Join(s.server.Dir, file+".key")
	require.NoError(t, os.WriteFile(certificate, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed}), 0o644))
	require.NoError(t, os.WriteFile(key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encoded}), 0o600))
	folder, err := os.Stat(s.server.Dir)
	require.NoError(t, err)
	require.NoError(t, os.Chown(key, int(folder.Sys().(*syscall.Stat_t).Uid), -1))
	return certificate, key
}

// securedSite is a site whose Postgres offers TLS. It has no node yet.
func securedSite(t *testing.T) (s *site, certificate, key string) {
	s = bareSite(t, "wal_level=logical", "fsync=off")
	certificate, key = s.writeCertificate(t, "postgres", "postgres")
	admin := connect(t, s.server.URL(s.server.Address, "postgres"))
	for _, setting := range []string{"ssl_cert_file = '" + certificate + "'", "ssl_key_file = '" + key + "'", "ssl = on"} {
		admin.exec("ALTER SYSTEM SET " + setting)
	}
	require.NoError(t, s.server.Control(context.Background(), "restart"))
	return s, certificate, key
}

func TestSCRAMWorksWithTLSOnEitherLegOrBoth(t *testing.T) {
	t.Parallel()
	site, postgresCertificate, postgresKey := securedSite(t)
	certificate, key := site.writeCertificate(t, "node", "node")
	admin := connect(t, site.server.URL(site.server.Address, "postgres"))
	admin.exec("CREATE ROLE accents LOGIN PASSWORD 'pa\u0308ss\u00a0wort'; CREATE ROLE control LOGIN PASSWORD 'é\u0007'")
	ours, shared := []string{"--tls-cert", certificate, "--tls-key", key}, []string{"--tls-cert", postgresCertificate, "--tls-key", postgresKey}
	for name, legs := range map[string]struct {
		flags            []string
		upstream, strict string
	}{
		"server":          {nil, "verify-full", "sslmode=disable"},
		"client":          {ours, "disable", "sslmode=verify-full&sslrootcert=" + certificate},
		"both":            {ours, "verify-full", "sslmode=verify-full&sslrootcert=" + certificate},
		"one certificate": {shared, "verify-full", "channel_binding=require"},
	} {
		t.Run(name, func(t *testing.T) {
			upstream := site.url("service", site.server.Address, "postgres") + "?sslrootcert=" + postgresCertificate + "&sslmode=" + legs.upstream
			require.NoError(t, site.addNode(append([]string{"--upstream", upstream}, legs.flags...)...))
			t.Cleanup(func() { require.NoError(t, site.stopNode(syscall.SIGTERM)) })
			db := newSales(t, site)
			_, secured := db.conn.PgConn().Conn().(*tls.Conn)
			require.Equal(t, legs.flags != nil, secured)
			db.expect("SELECT ssl <> ("+fmt.Sprint(legs.upstream == "disable")+") FROM pg_stat_ssl WHERE pid = pg_backend_pid()", "t")
			db.expect("TABLE totals", currentTotals...)

			psql := func(url string) (string, error) {
				output, err := exec.Command(site.server.Program("psql"), "-XAtw", "-c", "SELECT session_user", url).CombinedOutput()
				return string(output), err
			}
			for _, url := range []string{
				site.url("app", site.listen, db.name), site.url("app", site.listen, db.name) + "?" + legs.strict,
				"postgres://accents:p%C3%A4ss%20wort@" + site.listen + "/postgres", "postgres://control:%C3%A9%07@" + site.listen + "/postgres",
			} {
				output, err := psql(url)
				require.NoError(t, err, output)
			}
			output, _ := psql("postgres://app:wrong@" + site.listen + "/" + db.name)
			require.Contains(t, output, "password authentication failed")
		})
	}
}

func TestTheCertificateFollowsItsFiles(t *testing.T) {
	t.Parallel()
	site := bareSite(t, "fsync=off")
	certificate, key := site.writeCertificate(t, "node", "first")
	require.NoError(t, site.addNode("--tls-cert", certificate, "--tls-key", key))
	url := site.url("app", site.listen, "postgres") + "?sslmode=require"
	shown := func(settings string) string {
		return connect(t, url+settings).conn.PgConn().Conn().(*tls.Conn).ConnectionState().PeerCertificates[0].Subject.CommonName
	}
	early := connect(t, url)
	require.Equal(t, "first", shown("&sslnegotiation=direct"))
	require.NoError(t, os.WriteFile(key, []byte("half written"), 0o600))
	require.Equal(t, "first", shown(""))
	site.writeCertificate(t, "node", "second")
	require.Equal(t, "second", shown(""))
	early.expect("SELECT 1", "1")
}

func TestTheServiceRolesCertificateVouchesForNoClient(t *testing.T) {
	t.Parallel()
	site, _, _ := securedSite(t)
	certificate, key := site.writeCertificate(t, "service", "service")
	connect(t, site.server.URL(site.server.Address, "postgres")).exec("ALTER SYSTEM SET ssl_ca_file = '" + certificate + "'")
	require.NoError(t, os.WriteFile(filepath.Join(site.server.Dir, "data", "pg_hba.conf"), []byte("hostssl all all 127.0.0.1/32 cert\n"), 0o600))
	require.NoError(t, site.server.Control(context.Background(), "restart"))
	require.NoError(t, site.addNode("--upstream", "postgres://service@"+site.server.Address+"/postgres?sslmode=require&sslcert="+certificate+"&sslkey="+key))
	_, err := pgx.Connect(context.Background(), "postgres://service@"+site.listen+"/postgres")
	require.ErrorContains(t, err, "valid client certificate")
}
