package main

import (
	"crypto/tls"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/portpool/portpool/examples/controller/internal/pods"
	"github.com/portpool/portpool/examples/controller/nodeapi/testca"
)

// idleManager accepts runnables, and starts none.
type idleManager struct{ manager.Manager }

func (idleManager) Add(manager.Runnable) error { return nil }

func TestAddonsWithBadSettingsNameTheFlag(t *testing.T) {
	for want, a := range map[string]addons{
		"--extender-address: :9655 is not on loopback": {extenderAddress: ":9655"},
		"--extender-address: it needs --tls-cert":      {extenderAddress: "127.0.0.1:0", extenderTLS: true},
		`--ovn-nb: "127.0.0.1:6641" is not unix:PATH`:  {ovnNB: "127.0.0.1:6641"},
		"needs a certificate":                          {ovnNB: "ssl:127.0.0.1:6641", ovnTLS: tlsFiles{ca: "ca.crt"}},
	} {
		assert.ErrorContains(t, a.setUp(t.Context(), idleManager{}, nil, &pods.Reconciler{}), want)
	}
}

func TestATLSListenerAdmitsOnlyClientsOfItsCA(t *testing.T) {
	ca := testca.New(t)
	identity := ca.Server()
	a := addons{tls: tlsFiles{cert: identity, key: identity, ca: ca.File}}
	listener, err := a.listenTLS(t.Context(), idleManager{}, "127.0.0.1:0")
	require.NoError(t, err)
	server := serverOn(t.Context(), "test", listener, http.NotFoundHandler()).Server
	go func() { _ = server.Serve(listener) }()
	defer server.Close()
	get := func(config *tls.Config) error {
		reply, err := (&http.Client{Transport: &http.Transport{TLSClientConfig: config}}).Get("https://" + listener.Addr().String())
		if err != nil {
			return err
		}
		return reply.Body.Close()
	}

	assert.NoError(t, get(ca.TLS(ca.Node("node-1"))))
	assert.Error(t, get(ca.TLS("")))
	assert.Error(t, get(ca.TLS(testca.New(t).Node("node-1"))))
}
