// Package extender is a kube-scheduler extender. It keeps pods off nodes that
// cannot give them an address, and prefers nodes that have a port ready.
package extender

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"

	"github.com/portpool/portpool/pool"
)

// Extender judges nodes for pods. All its fields are required.
type Extender struct {
	// Specs returns the ports that a pod will ask for, without a host. A pod
	// that gets none may go anywhere.
	Specs func(ctx context.Context, pod *corev1.Pod) ([]pool.Spec, error)
	// Host returns a node's [pool.Spec.Host].
	Host func(ctx context.Context, node string) (string, error)
	// FilterHosts is [pool.Manager.FilterHosts].
	FilterHosts func(ctx context.Context, req pool.Request, hosts []string) ([]pool.HostFit, error)
	// Recovered is [pool.Manager.Ready]. Until then, as on a standby, a segment
	// that looks full may be full of idle ports.
	Recovered <-chan struct{}
}

// judgement is what one node can do for all of a pod's interfaces.
type judgement struct {
	// refusal is empty if the node may have the pod, which includes not knowing.
	refusal string
	score   int64
}

var refusals = map[pool.Misfit]string{
	pool.MisfitNoSegment:    "the node reaches no segment of the pod's network",
	pool.MisfitOtherSegment: "the pod's subnet is on a segment that the node does not reach",
	pool.MisfitSegmentFull:  "the node's network segment has no free address",
	pool.MisfitTrunkFull:    "the node's trunk has no free VLAN id",
}

func (j *judgement) refuse(misfit pool.Misfit) {
	if j.refusal != "" && isFull(misfit) {
		return // any other reason lasts longer
	}
	j.refusal = string(misfit)
	if text, ok := refusals[misfit]; ok {
		j.refusal = text
	}
}

func isFull(misfit pool.Misfit) bool {
	return misfit == pool.MisfitSegmentFull || misfit == pool.MisfitTrunkFull
}

func (e Extender) knowsIdlePorts() bool {
	select {
	case <-e.Recovered:
		return true
	default:
		return false
	}
}

func (e Extender) judge(ctx context.Context, pod *corev1.Pod, nodes []string) (map[string]*judgement, error) {
	specs, err := e.Specs(ctx, pod)
	if err != nil {
		return nil, err
	}
	judgements := make(map[string]*judgement, len(nodes))
	var hosts []string
	var candidates []*judgement // one for each host
	for _, node := range nodes {
		j := new(judgement)
		judgements[node] = j
		if len(specs) == 0 {
			continue
		}
		host, err := e.Host(ctx, node)
		if err != nil {
			j.refusal = "the node cannot have ports: " + err.Error()
			continue
		}
		hosts, candidates = append(hosts, host), append(candidates, j)
	}
	if len(hosts) == 0 {
		return judgements, nil
	}

	warm := make([]int64, len(hosts))
	for _, spec := range specs {
		fits, err := e.FilterHosts(ctx, pool.Request{Spec: spec}, hosts)
		if err != nil {
			return nil, fmt.Errorf("judge the nodes: %w", err)
		}
		for i, fit := range fits {
			if fit.Fits == pool.VerdictNo && (!isFull(fit.Reason) || e.knowsIdlePorts()) {
				candidates[i].refuse(fit.Reason)
			}
			// One port is all the pod can use; counting more would pile pods on a node.
			warm[i] += int64(min(fit.Warm, 1))
		}
	}
	for i, j := range candidates {
		j.score = extenderv1.MaxExtenderPriority * warm[i] / int64(len(specs))
	}
	return judgements, nil
}

// filter answers in the form that it was asked in: whole nodes, or their names.
func (e Extender) filter(ctx context.Context, args extenderv1.ExtenderArgs) (extenderv1.ExtenderFilterResult, error) {
	judgements, err := e.judge(ctx, args.Pod, nodeNames(args))
	if err != nil {
		// The scheduler reports this text, whereas it drops the body of an HTTP error.
		return extenderv1.ExtenderFilterResult{Error: "portpool: " + err.Error()}, nil //nolint:nilerr // see above
	}
	result := extenderv1.ExtenderFilterResult{
		Nodes: args.Nodes, NodeNames: args.NodeNames,
		// The scheduler preempts only for its own filters' sake, so no refusal of ours is one that it can resolve.
		FailedAndUnresolvableNodes: extenderv1.FailedNodesMap{},
	}
	for node, j := range judgements {
		if j.refusal != "" {
			result.FailedAndUnresolvableNodes[node] = j.refusal
		}
	}
	refused := func(node string) bool { return judgements[node] == nil || judgements[node].refusal != "" }
	if result.NodeNames != nil {
		*result.NodeNames = slices.DeleteFunc(*result.NodeNames, refused)
	}
	if result.Nodes != nil {
		result.Nodes.Items = slices.DeleteFunc(result.Nodes.Items, func(n corev1.Node) bool { return refused(n.Name) })
	}
	return result, nil
}

func (e Extender) prioritize(ctx context.Context, args extenderv1.ExtenderArgs) (extenderv1.HostPriorityList, error) {
	nodes := nodeNames(args)
	judgements, err := e.judge(ctx, args.Pod, nodes)
	if err != nil {
		return nil, err
	}
	priorities := make(extenderv1.HostPriorityList, len(nodes))
	for i, node := range nodes {
		priorities[i] = extenderv1.HostPriority{Host: node, Score: judgements[node].score}
	}
	return priorities, nil
}

func nodeNames(args extenderv1.ExtenderArgs) []string {
	if args.NodeNames != nil {
		return *args.NodeNames
	}
	names := make([]string, len(args.Nodes.Items))
	for i := range args.Nodes.Items {
		names[i] = args.Nodes.Items[i].Name
	}
	return names
}
