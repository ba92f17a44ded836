package cloud

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/portpool/portpool/internal/textfile"
)

// idleConnections is well above any sensible cap on calls at once. With Go's
// default of two, each burst would open its connections anew.
const idleConnections = 128

func newTransport(tlsConfig *tls.Config) *http.Transport {
	return &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSClientConfig:     tlsConfig,
		TLSHandshakeTimeout: 10 * time.Second,
		MaxIdleConnsPerHost: idleConnections,
		// Below the 50 to 60 s at which load balancers commonly hang up: a create
		// sent on a closing connection has an unknown outcome.
		IdleConnTimeout:   45 * time.Second,
		ForceAttemptHTTP2: true,
		// HTTP/2 puts all calls on one connection, so a dead one must be noticed.
		HTTP2: &http.HTTP2Config{SendPingTimeout: 15 * time.Second},
	}
}

// tlsConfig returns, with an error, a configuration that trusts no server.
func (c Credentials) tlsConfig() (*tls.Config, error) {
	roots, err := c.authorities()
	if err == nil && cmp.Or(c.CertFile, c.KeyFile) != "" {
		_, err = c.clientCertificate(nil)
	}
	if err != nil {
		return &tls.Config{RootCAs: x509.NewCertPool()}, err
	}
	config := &tls.Config{RootCAs: roots, InsecureSkipVerify: c.Insecure} //nolint:gosec // Only when the user asks for it.
	if c.CertFile != "" {
		// Reading it for each connection takes up a renewed certificate.
		config.GetClientCertificate = c.clientCertificate
	}
	return config, nil
}

// authorities returns nil for the system's.
func (c Credentials) authorities() (*x509.CertPool, error) {
	if c.CACertFile == "" || c.Insecure {
		return nil, nil
	}
	pem, err := textfile.Load(expandHome(c.CACertFile))
	if err != nil {
		return nil, fmt.Errorf("cacert: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM([]byte(pem)) {
		return nil, fmt.Errorf("cacert: no PEM certificate in %s", c.CACertFile)
	}
	return roots, nil
}

func (c Credentials) clientCertificate(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
	if c.CertFile == "" {
		return nil, errors.New("key is set without cert")
	}
	// One file may hold both.
	cert, certErr := textfile.Load(expandHome(c.CertFile))
	key, keyErr := textfile.Load(expandHome(cmp.Or(c.KeyFile, c.CertFile)))
	pair, err := tls.X509KeyPair([]byte(cert), []byte(key))
	if err := cmp.Or(certErr, keyErr, err); err != nil {
		return nil, fmt.Errorf("client certificate %s: %w", c.CertFile, err)
	}
	return &pair, nil
}

func expandHome(path string) string {
	rest, ok := strings.CutPrefix(path, "~/")
	home, err := os.UserHomeDir()
	if !ok || err != nil {
		return path
	}
	return filepath.Join(home, rest)
}
