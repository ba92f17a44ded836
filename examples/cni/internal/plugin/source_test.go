package plugin

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/portpool/portpool/examples/cni/internal/testrecord"
	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/nodeapi"
)

type hanging struct{ source }

func (hanging) Ports(ctx context.Context, _ types.UID) (*v1.PodPort, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestTheAPIStandsInForAControllerThatFailsOrHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		down := &world{failures: map[string]error{"ports": assert.AnError}}
		for rpc, delay := range map[source]time.Duration{down: 0, hanging{}: time.Second} {
			started := time.Now()
			record, err := fallback{rpc: rpc, api: &world{record: testrecord.TwoPorts()}, patience: time.Second}.Ports(t.Context(), "uid")
			require.NoError(t, err)
			assert.Equal(t, testrecord.TwoPorts(), record)
			assert.Equal(t, delay, time.Since(started))
		}
	})
}

func TestARefusalIsNotWorkedAroundThroughTheAPI(t *testing.T) {
	refusing := &world{failures: map[string]error{"ports": nodeapi.ErrRefused}}
	_, err := fallback{rpc: refusing, api: &world{record: testrecord.TwoPorts()}}.Ports(t.Context(), "uid")
	assert.ErrorIs(t, err, nodeapi.ErrRefused)
}

func writeKubeconfig(t testing.TB, cluster clientcmdapi.Cluster, token string) string {
	file := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"test": &cluster},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"test": {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{"test": {Cluster: "test", AuthInfo: "test"}},
		CurrentContext: "test",
	}, file))
	return file
}

func apiServing(t *testing.T, handler http.HandlerFunc) kubeAPI {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return kubeAPI{kubeconfig: writeKubeconfig(t, clientcmdapi.Cluster{Server: server.URL}, "")}
}

func sendEvent(w http.ResponseWriter, kind watch.EventType, record *v1.PodPort) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(map[string]any{"type": kind, "object": record})
}

func TestEachPolicyWaitsForItsOwnInterfaces(t *testing.T) {
	api := apiServing(t, func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "/apis/portpool.portpool.github.io/v1/podports?fieldSelector=metadata.name%3Duid&watch=true", r.URL.String())
		record := testrecord.TwoPorts()
		sendEvent(w, watch.Added, record)
		record.Spec.Interfaces[0].Active = true
		sendEvent(w, watch.Modified, record)
		sendEvent(w, watch.Deleted, record)
	})
	assert.NoError(t, api.Plugged(t.Context(), "uid", nodeapi.WaitMain))
	assert.ErrorIs(t, api.Plugged(t.Context(), "uid", nodeapi.WaitAll), errRecordGone)
	assert.NoError(t, kubeAPI{kubeconfig: "never read"}.Plugged(t.Context(), "uid", nodeapi.WaitNone))
}

func TestAWatchThatEndsIsStartedAgain(t *testing.T) {
	var watches atomic.Int32
	api := apiServing(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if watches.Add(1) > 1 {
			sendEvent(w, watch.Added, testrecord.TwoPorts())
		}
	})
	record, err := api.Ports(t.Context(), "uid")
	require.NoError(t, err)
	assert.Equal(t, testrecord.TwoPorts().Spec, record.Spec)
}

func TestAMissingRightFailsAtOnce(t *testing.T) {
	api := apiServing(t, func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "no such role", http.StatusForbidden) })
	_, err := api.Ports(t.Context(), "uid")
	assert.ErrorContains(t, err, "no such role")
}
