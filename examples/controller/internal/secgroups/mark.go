package secgroups

import (
	"context"
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portpool/portpool/examples/controller/internal/store"
	"github.com/portpool/portpool/examples/controller/manifests"
)

// A mark is a deployment's id, as its groups carry it. The description and the name
// are stored formats. Either shows whose a group is, so it outlives an edit of the other.
type mark string

const markPrefix = "portpool-policy/v1 id="

var compiledName = regexp.MustCompile(`^(allow|peers|stand-in)-[0-9a-f]{32}$`)

func (m mark) description() string         { return markPrefix + string(m) }
func (m mark) name(compiled string) string { return "portpool-" + string(m) + "-" + compiled }

// read reports whether a group is the deployment's, and returns its compiled name if that is intact.
func (m mark) read(g *group) (compiled string, ours bool) {
	ours = g.Description == m.description()
	compiled, named := strings.CutPrefix(g.Name, m.name(""))
	if named && compiledName.MatchString(compiled) && (ours || !g.marked()) {
		return compiled, true
	}
	return "", ours
}

// marked reports whether the group is any deployment's.
func (g *group) marked() bool { return strings.HasPrefix(g.Description, markPrefix) }

// A reminder is an empty ConfigMap that is written before a deployment's first group.
// Without one, a cluster that has no policies need not look for groups at its start.
type reminder struct{ store.Store }

func (r reminder) object() *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: manifests.Namespace, Name: "portpool-has-groups-" + r.ID}}
}

// mayExist errs towards yes, which costs one listing.
func (r reminder) mayExist(ctx context.Context) bool {
	return !apierrors.IsNotFound(r.API.Get(ctx, client.ObjectKeyFromObject(r.object()), r.object()))
}

func (r reminder) write(ctx context.Context) error {
	return client.IgnoreAlreadyExists(r.Client.Create(ctx, r.object()))
}
