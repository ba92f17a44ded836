// Package testca issues certificates for tests of the node API.
package testca

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// CA is a certificate authority that lasts for one test.
type CA struct {
	// File holds the CA's certificate.
	File string

	t    testing.TB
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

// New makes a CA.
func New(t testing.TB) *CA {
	ca := &CA{t: t}
	ca.File = ca.issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: "test CA"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
	return ca
}

// Server returns a file with a certificate for 127.0.0.1 and its key.
func (ca *CA) Server() string {
	return ca.issue(&x509.Certificate{
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	})
}

// Client returns a file with a client's certificate and its key.
func (ca *CA) Client(name string, groups ...string) string {
	return ca.issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: name, Organization: groups}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
}

// Node returns a file like a kubelet's client certificate.
func (ca *CA) Node(name string) string { return ca.Client("system:node:"+name, "system:nodes") }

// TLS returns a configuration that trusts the CA, and presents the certificate
// in a file unless its name is empty.
func (ca *CA) TLS(file string) *tls.Config {
	config := &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: x509.NewCertPool()}
	config.RootCAs.AddCert(ca.cert)
	if file != "" {
		identity, err := tls.LoadX509KeyPair(file, file)
		require.NoError(ca.t, err)
		config.Certificates = []tls.Certificate{identity}
	}
	return config
}

// issue takes its first certificate for the CA's own.
func (ca *CA) issue(template *x509.Certificate) string {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(ca.t, err)
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
	if ca.cert == nil {
		ca.cert, ca.key = template, key
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, ca.cert, key.Public(), ca.key)
	require.NoError(ca.t, err)
	if template == ca.cert {
		ca.cert, err = x509.ParseCertificate(certDER)
		require.NoError(ca.t, err)
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(ca.t, err)

	file := filepath.Join(ca.t.TempDir(), "identity.pem")
	require.NoError(ca.t, os.WriteFile(file, append(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})...), 0o600))
	return file
}
