package plugin

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/portpool/portpool/examples/cni/internal/config"
	v1 "github.com/portpool/portpool/examples/controller/api/v1"
)

// podList is an answer of the API server to a listing of pods.
type podList struct {
	status int
	pods   []metav1.ObjectMeta
}

// watchPod serves the answers in turn, the last one for good, and ends every watch at once.
func watchPod(t *testing.T, answers ...podList) context.Context {
	var lists atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "/api/v1/namespaces/shop/pods", r.URL.Path)
		assert.Contains(t, r.FormValue("fieldSelector"), "spec.nodeName=node-1", "a kubelet may list no other pods")
		w.Header().Set("Content-Type", "application/json")
		if r.FormValue("watch") != "" {
			return
		}
		answer := answers[min(int(lists.Add(1)), len(answers))-1]
		list := metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: "PartialObjectMetadataList"}}
		for _, pod := range answer.pods {
			list.Items = append(list.Items, metav1.PartialObjectMetadata{ObjectMeta: pod})
		}
		w.WriteHeader(answer.status)
		assert.NoError(t, json.NewEncoder(w).Encode(list))
	}))
	t.Cleanup(server.Close)
	c := config.Config{Kubeconfig: writeKubeconfig(t, clientcmdapi.Cluster{Server: server.URL}, ""), NodeName: "node-1"}
	ctx, cancel := whilePodExists(t.Context(), &c, v1.PodReference{Namespace: "shop", Name: "web", UID: "uid"})
	t.Cleanup(cancel)
	return ctx
}

var podExists = podList{http.StatusOK, []metav1.ObjectMeta{{UID: "uid"}}}

func TestAddEndsOnceItsPodIsGone(t *testing.T) {
	for name, answers := range map[string][]podList{
		"before ADD":      {{status: http.StatusOK}},
		"during ADD":      {podExists, {status: http.StatusOK}},
		"after an outage": {{status: http.StatusInternalServerError}, {status: http.StatusOK}},
		"replaced":        {{http.StatusOK, []metav1.ObjectMeta{{UID: "another"}}}},
		"terminating":     {{http.StatusOK, []metav1.ObjectMeta{{UID: "uid", DeletionTimestamp: new(metav1.Now())}}}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx := watchPod(t, answers...)
			select {
			case <-ctx.Done():
			case <-time.After(time.Minute):
			}
			assert.ErrorIs(t, context.Cause(ctx), errPodGone)
		})
	}
}

func TestAddGoesOnUnlessItsPodIsKnownToBeGone(t *testing.T) {
	contexts := []context.Context{
		watchPod(t, podExists), watchPod(t, podList{status: http.StatusForbidden}), watchPod(t, podList{status: http.StatusBadGateway}),
	}
	time.Sleep(4 * podWatchDelay)
	for _, ctx := range contexts {
		assert.NoError(t, ctx.Err())
	}
}

func TestThePodIsFoundAmongTheRuntimesArguments(t *testing.T) {
	pod, err := podOf("K8S_POD_NAME=web;K8S_POD_UID=7c0e;K8S_POD_INFRA_CONTAINER_ID=abc")
	require.NoError(t, err)
	assert.EqualValues(t, "7c0e", pod.UID)

	_, err = podOf("IgnoreUnknown=1;K8S_POD_NAME=web")
	assert.Error(t, err)
}
