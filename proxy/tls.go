package proxy

import (
	"cmp"
	"crypto/tls"
	"log/slog"
	"os"
	"sync"
)

// directProtocol is what a client asks for when it opens with a TLS hello.
const directProtocol = "postgresql"

// LoadTLS returns the settings for clients. Its certificate follows the files, and stays as it was while they do not match.
func LoadTLS(certificateFile, keyFile string, log *slog.Logger) (*tls.Config, error) {
	files := &keyPair{certificateFile: certificateFile, keyFile: keyFile}
	_, err := files.current()
	return &tls.Config{
		MinVersion: tls.VersionTLS12, NextProtos: []string{directProtocol},
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			certificate, err := files.current()
			if err != nil {
				log.Warn("cannot load the new certificate; keeping the old one", "error", err)
			}
			return certificate, nil
		},
	}, err
}

type keyPair struct {
	certificateFile, keyFile string

	mutex       sync.Mutex
	tried       *[2]string
	certificate *tls.Certificate
}

// current returns the last good certificate, and an error the first time that it finds the files otherwise.
func (p *keyPair) current() (*tls.Certificate, error) {
	certificate, certificateErr := os.ReadFile(p.certificateFile)
	key, keyErr := os.ReadFile(p.keyFile)
	p.mutex.Lock()
	defer p.mutex.Unlock()
	found := [2]string{string(certificate), string(key)}
	if p.tried != nil && *p.tried == found {
		return p.certificate, nil
	}
	p.tried = &found
	loaded, err := tls.X509KeyPair(certificate, key)
	if err == nil {
		p.certificate = &loaded
	}
	return p.certificate, cmp.Or(certificateErr, keyErr, err)
}
