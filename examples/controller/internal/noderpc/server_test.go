package noderpc_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/noderpc"
	"github.com/portpool/portpool/examples/controller/nodeapi"
	"github.com/portpool/portpool/examples/controller/nodeapi/testca"
)

func recordOf(pod types.UID) *v1.PodPort {
	return &v1.PodPort{Spec: v1.PodPortSpec{
		Pod: v1.PodReference{Namespace: "shop", Name: "web", UID: pod}, NodeName: "node-1",
		Interfaces: []v1.Interface{{Name: "eth0", PortID: "port-0"}, {Name: "eth1", PortID: "port-1"}},
	}}
}

// replica is a controller whose cache holds the record of the pod "stored", on node-1.
type replica struct {
	client.Reader
	ready   chan struct{}
	records *noderpc.Records
	handler http.Handler

	mu               sync.Mutex
	watched, awaited []string
}

func newStandby() *replica {
	r := &replica{ready: make(chan struct{})}
	r.records = noderpc.NewRecords(r)
	r.handler = noderpc.NewHandler(r.records, r)
	return r
}

func newLeader() *replica {
	r := newStandby()
	close(r.ready)
	return r
}

func (r *replica) Get(_ context.Context, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	if key.Name != "stored" {
		return apierrors.NewNotFound(schema.GroupResource{}, key.Name)
	}
	*into.(*v1.PodPort) = *recordOf("stored")
	return nil
}

func (r *replica) Ready() <-chan struct{} { return r.ready }

func (r *replica) Watch(owners ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.watched = append(r.watched, owners...)
}

func (r *replica) WaitActive(_ context.Context, owners ...string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.awaited = append(r.awaited, owners...)
	return nil
}

func (r *replica) listen(t *testing.T, ca *testca.CA) string {
	server := httptest.NewUnstartedServer(r.handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.TLS = ca.TLS(ca.Server())
	server.TLS.ClientCAs, server.TLS.ClientAuth = server.TLS.RootCAs, tls.VerifyClientCertIfGiven
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.URL
}

// ask sends a request as a node without a socket, and returns where its answer will arrive.
func (r *replica) ask(node, method, path, body string) <-chan *httptest.ResponseRecorder {
	request := httptest.NewRequest(method, "/v1/pods/"+path, strings.NewReader(body))
	subject := pkix.Name{CommonName: "system:node:" + node, Organization: []string{"system:nodes"}}
	request.TLS = &tls.ConnectionState{VerifiedChains: [][]*x509.Certificate{{{Subject: subject}}}}
	answer := make(chan *httptest.ResponseRecorder, 1)
	go func() {
		reply := httptest.NewRecorder()
		r.handler.ServeHTTP(reply, request)
		answer <- reply
	}()
	return answer
}

func TestOnlyThePodsOwnNodeIsAnswered(t *testing.T) {
	ca, leader := testca.New(t), newLeader()
	urls := []string{leader.listen(t, ca)}

	for caller, identity := range map[string]string{
		"no certificate":             "",
		"another node":               ca.Node("node-2"),
		"a user with a node's name":  ca.Client("system:node:node-1"),
		"a user in the nodes' group": ca.Client("node-1", "system:nodes"),
	} {
		node := nodeapi.NewClient(urls, ca.TLS(identity))
		_, err := node.Ports(t.Context(), "stored")
		assert.ErrorIs(t, err, nodeapi.ErrRefused, caller)
		assert.ErrorIs(t, node.Plugged(t.Context(), "stored", nodeapi.WaitAll), nodeapi.ErrRefused, caller)
	}
	assert.Empty(t, leader.watched)

	record, err := nodeapi.NewClient(urls, ca.TLS(ca.Node("node-1"))).Ports(t.Context(), "stored")
	require.NoError(t, err)
	assert.Equal(t, recordOf("stored"), record)
}

func TestPluggedChecksAllPortsAndAwaitsThoseOfThePolicy(t *testing.T) {
	ca, owners := testca.New(t), recordOf("stored").Owners()
	for policy, awaited := range map[nodeapi.WaitPolicy][]string{nodeapi.WaitAll: owners, nodeapi.WaitMain: owners[:1], nodeapi.WaitNone: nil} {
		standby, leader := newStandby(), newLeader()
		node := nodeapi.NewClient([]string{standby.listen(t, ca), leader.listen(t, ca)}, ca.TLS(ca.Node("node-1")))

		require.NoError(t, node.Plugged(t.Context(), "stored", policy))

		assert.Equal(t, owners, leader.watched, policy)
		assert.Equal(t, awaited, leader.awaited, policy)
		assert.Empty(t, standby.watched, policy)
	}
}

func TestAnUnknownPolicyIsRefused(t *testing.T) {
	reply := <-newLeader().ask("node-1", http.MethodPost, "stored/plugged", `{"wait": "some"}`)
	assert.Equal(t, http.StatusBadRequest, reply.Code)
	assert.Contains(t, reply.Body.String(), `"some"`)
}

func TestANodeIsAnsweredTheMomentItsPodIsRecorded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newStandby()
		own, other := r.ask("node-1", http.MethodGet, "new/ports", ""), r.ask("node-2", http.MethodGet, "new/ports", "")
		never := r.ask("node-1", http.MethodGet, "never/ports", "")
		synctest.Wait()
		require.Empty(t, own)

		started := time.Now()
		r.records.Added(recordOf("new"))
		assert.Contains(t, (<-own).Body.String(), "port-1")
		refusal := <-other
		assert.Zero(t, time.Since(started))
		assert.Equal(t, http.StatusForbidden, refusal.Code)
		assert.NotContains(t, refusal.Body.String(), "node-1")
		assert.Equal(t, http.StatusGatewayTimeout, (<-never).Code)
	})
}

func TestOneNodeCannotCrowdOutTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newLeader()
		for range 1024 {
			r.ask("node-1", http.MethodGet, "never/ports", "")
		}
		synctest.Wait()
		assert.Equal(t, http.StatusTooManyRequests, (<-r.ask("node-1", http.MethodGet, "stored/ports", "")).Code)
		assert.Equal(t, http.StatusGatewayTimeout, (<-r.ask("node-2", http.MethodGet, "never/ports", "")).Code)
		synctest.Wait()
		assert.Equal(t, http.StatusOK, (<-r.ask("node-1", http.MethodGet, "stored/ports", "")).Code)
	})
}
