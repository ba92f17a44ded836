package extender_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"

	"github.com/portpool/portpool/examples/controller/internal/extender"
	"github.com/portpool/portpool/pool"
)

// fits is keyed by network and host. What it leaves out is unknown.
var fits = map[string]pool.HostFit{
	"a/host-warm":    {Fits: pool.VerdictYes, Warm: 7},
	"b/host-warm":    {Fits: pool.VerdictYes, Warm: 1},
	"a/host-half":    {Fits: pool.VerdictYes, Warm: 50},
	"a/host-full":    {Fits: pool.VerdictYes},
	"b/host-full":    {Fits: pool.VerdictNo, Reason: pool.MisfitSegmentFull},
	"a/host-outside": {Fits: pool.VerdictNo, Reason: pool.MisfitNoSegment},
	"b/host-outside": {Fits: pool.VerdictNo, Reason: pool.MisfitSegmentFull},
}

func wanting(networks ...string) extender.Extender {
	recovered := make(chan struct{})
	close(recovered)
	return extender.Extender{
		Recovered: recovered,
		Specs: func(context.Context, *corev1.Pod) (specs []pool.Spec, _ error) {
			for _, network := range networks {
				specs = append(specs, pool.Spec{NetworkID: network})
			}
			return specs, nil
		},
		Host: func(_ context.Context, node string) (string, error) {
			if node == "broken" {
				return "", errors.New("no InternalIP")
			}
			return "host-" + node, nil
		},
		FilterHosts: func(_ context.Context, req pool.Request, hosts []string) (answer []pool.HostFit, _ error) {
			if req.NetworkID == "gone" {
				return nil, pool.ErrNotFound
			}
			for _, host := range hosts {
				answer = append(answer, fits[req.NetworkID+"/"+host])
			}
			return answer, nil
		},
	}
}

func ask[Result any](t *testing.T, e extender.Extender, verb string, args extenderv1.ExtenderArgs) (result Result) {
	t.Helper()
	args.Pod = &corev1.Pod{}
	body, err := json.Marshal(args)
	require.NoError(t, err)
	reply := httptest.NewRecorder()
	e.Handler().ServeHTTP(reply, httptest.NewRequest(http.MethodPost, "/"+verb, bytes.NewReader(body)))
	require.Equal(t, http.StatusOK, reply.Code, reply.Body)
	require.NoError(t, json.Unmarshal(reply.Body.Bytes(), &result))
	return result
}

func named(nodes ...string) extenderv1.ExtenderArgs {
	return extenderv1.ExtenderArgs{NodeNames: &nodes}
}

func TestANodeMustSuitEveryInterface(t *testing.T) {
	result := ask[extenderv1.ExtenderFilterResult](t, wanting("a", "b"), "filter", named("broken", "full", "warm", "outside", "unknown"))

	assert.Equal(t, []string{"warm", "unknown"}, *result.NodeNames)
	assert.Equal(t, extenderv1.FailedNodesMap{
		"full":    "the node's network segment has no free address",
		"outside": "the node reaches no segment of the pod's network",
		"broken":  "the node cannot have ports: no InternalIP",
	}, result.FailedAndUnresolvableNodes)
}

func TestAStandbyDoesNotCallASegmentFull(t *testing.T) {
	standby := wanting("a", "b")
	standby.Recovered = make(chan struct{})
	result := ask[extenderv1.ExtenderFilterResult](t, standby, "filter", named("full", "outside"))
	assert.Equal(t, []string{"full"}, *result.NodeNames)
}

func TestWholeNodesAreAnsweredWithWholeNodes(t *testing.T) {
	warm := corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "warm", Labels: map[string]string{"zone": "1"}}}
	nodes := &corev1.NodeList{Items: []corev1.Node{{ObjectMeta: metav1.ObjectMeta{Name: "outside"}}, warm}}

	result := ask[extenderv1.ExtenderFilterResult](t, wanting("a"), "filter", extenderv1.ExtenderArgs{Nodes: nodes})

	assert.Equal(t, []corev1.Node{warm}, result.Nodes.Items)
}

func TestAPodWithoutPortsMayGoAnywhere(t *testing.T) {
	result := ask[extenderv1.ExtenderFilterResult](t, wanting(), "filter", named("broken", "outside"))
	assert.Equal(t, []string{"broken", "outside"}, *result.NodeNames)
}

func TestAFailureReachesTheSchedulerWithItsCause(t *testing.T) {
	result := ask[extenderv1.ExtenderFilterResult](t, wanting("gone"), "filter", named("warm"))
	assert.Equal(t, "portpool: judge the nodes: not found", result.Error)
}

func TestScoreIsTheShareOfInterfacesWithAWarmPort(t *testing.T) {
	scores := ask[extenderv1.HostPriorityList](t, wanting("a", "b"), "prioritize", named("unknown", "half", "warm"))
	assert.Equal(t, extenderv1.HostPriorityList{{Host: "unknown"}, {Host: "half", Score: 5}, {Host: "warm", Score: 10}}, scores)
}

func TestBadRequestsAndStrangersAreRefused(t *testing.T) {
	const good = `{"Pod": {}, "NodeNames": []}`
	as := func(name string) *tls.ConnectionState {
		return &tls.ConnectionState{VerifiedChains: [][]*x509.Certificate{{{Subject: pkix.Name{CommonName: name}}}}}
	}
	for name, test := range map[string]struct {
		body   string
		tls    *tls.ConnectionState
		status int
	}{
		"not JSON":       {"filter", nil, http.StatusBadRequest},
		"no pod":         {`{"NodeNames": []}`, nil, http.StatusBadRequest},
		"no nodes":       {`{"Pod": {}}`, nil, http.StatusBadRequest},
		"no certificate": {good, &tls.ConnectionState{}, http.StatusForbidden},
		"a node":         {good, as("system:node:node-1"), http.StatusForbidden},
		"the scheduler":  {good, as("system:kube-scheduler"), http.StatusOK},
	} {
		request, reply := httptest.NewRequest(http.MethodPost, "/filter", strings.NewReader(test.body)), httptest.NewRecorder()
		request.TLS = test.tls
		wanting("a").Handler().ServeHTTP(reply, request)
		assert.Equal(t, test.status, reply.Code, name)
	}
}
