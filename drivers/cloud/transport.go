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

func (c Credentials) tlsConfig() (*tls.Config, error) {
	config := &tls.Config{InsecureSkipVerify: c.Insecure} //nolint:gosec // Only when the user asks for it.
	if c.CACertFile != "" {
		pem, err := os.ReadFile(expandHome(c.CACertFile))
		if err != nil {
			return nil, fmt.Errorf("cacert: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("cacert: no PEM certificate in %s", c.CACertFile)
		}
	}
	if c.CertFile == "" && c.KeyFile != "" {
		return nil, errors.New("key is set without cert")
	}
	if c.CertFile != "" {
		// One file may hold both.
		pair, err := tls.LoadX509KeyPair(expandHome(c.CertFile), expandHome(cmp.Or(c.KeyFile, c.CertFile)))
		if err != nil {
			return nil, fmt.Errorf("client certificate %s: %w", c.CertFile, err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

func expandHome(path string) string {
	rest, ok := strings.CutPrefix(path, "~/")
	home, err := os.UserHomeDir()
	if !ok || err != nil {
		return path
	}
	return filepath.Join(home, rest)
}
