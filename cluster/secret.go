package cluster

import (
	"crypto/ed25519"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
)

const (
	minSecretLength = 16
	// Whoever connects sees the public key and can test guesses against it, so each guess is made costly.
	keyIterations = 100_000
)

var errWrongSecret = errors.New("it has another --cluster-secret")

// secured returns mutual TLS in which each side proves that it holds the key derived from a secret.
func secured(secret string) (*tls.Config, error) {
	if secret = strings.TrimSpace(secret); len(secret) < minSecretLength {
		return nil, fmt.Errorf("--cluster-secret must have at least %d characters, the same on every node", minSecretLength)
	}
	seed, err := pbkdf2.Key(sha256.New, secret, []byte("freshet cluster"), keyIterations, ed25519.SeedSize)
	if err != nil {
		return nil, err
	}
	key := ed25519.NewKeyFromSeed(seed)
	certificate, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, key.Public(), key)
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion: tls.VersionTLS13, NextProtos: []string{raftProtocol, callProtocol},
		Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: key}},
		// The key is the identity, so there is no chain, name or date to check.
		InsecureSkipVerify: true, ClientAuth: tls.RequireAnyClientCert,
		VerifyConnection: func(state tls.ConnectionState) error {
			if !key.Public().(ed25519.PublicKey).Equal(state.PeerCertificates[0].PublicKey) {
				return errWrongSecret
			}
			return nil
		},
	}, nil
}
