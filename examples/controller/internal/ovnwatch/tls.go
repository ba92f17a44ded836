package ovnwatch

import (
	"crypto/tls"
	"crypto/x509"

	"k8s.io/client-go/util/cert"
)

// LoadTLS reads a client's certificate and key, and the CA of the database. As
// OVN's own tools do, it trusts any server that this CA has certified: the
// certificates that ovs-pki makes do not name their host.
func LoadTLS(certFile, keyFile, caFile string) (*tls.Config, error) {
	roots, err := cert.NewPool(caFile)
	if err != nil {
		return nil, err
	}
	// Each connection reads the files again, and so follows their renewal.
	identity := func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		pair, err := tls.LoadX509KeyPair(certFile, keyFile)
		return &pair, err
	}
	if _, err := identity(nil); err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion:           tls.VersionTLS12,
		GetClientCertificate: identity,
		InsecureSkipVerify:   true, //nolint:gosec // VerifyConnection checks all but the host name
		VerifyConnection: func(state tls.ConnectionState) error {
			options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
			for _, intermediate := range state.PeerCertificates[1:] {
				options.Intermediates.AddCert(intermediate)
			}
			_, err := state.PeerCertificates[0].Verify(options)
			return err
		},
	}, nil
}
