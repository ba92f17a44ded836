package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func command(t *testing.T, args string) (string, error) {
	t.Helper()
	var out strings.Builder
	err := execute(t.Context(), strings.Fields(args), &out, io.Discard)
	return out.String(), err
}

func lastPods(round int, byPolicy map[string]float64) []sample {
	var samples []sample
	for policy, last := range byPolicy {
		samples = append(samples, sample{series{scenarioBurst, "neutron", policy, bigBurst}, round, figures{figureLast: last}})
	}
	return samples
}

func TestRatiosCompareOnlyTrialsOfOneRound(t *testing.T) {
	all := &results{Runs: []*run{
		{Samples: append(
			lastPods(1, map[string]float64{policyCold: 6, policyWarm: 0.001, policyNone: 12, policyKuryr: 8, "plain 5x2": 4, "plain 10x2": 5}),
			lastPods(2, map[string]float64{policyCold: 9, policyNone: 10, "plain 5x2": 18})...)},
		{Samples: lastPods(1, map[string]float64{policyCold: 80, policyNone: 100})},
		{Samples: lastPods(1, map[string]float64{policyKuryr: 1000})},
	}}
	var out strings.Builder
	printRatios(&out, all.ratios())
	assert.Equal(t, `DRIVER	WHAT	MEDIAN	RANGE	ROUNDS	TARGET	MET
neutron	50 pods, cold: time / no pool's	0.8	0.5 to 0.9	3	at most 1.1	yes
neutron	50 pods, cold: time / that of Kuryr's policy	0.75	0.75 to 0.75	1	at most 0.7	NO
neutron	50 pods, cold: time / the limit	1.2	0.9 to 1.5	2	at most 1.2	yes
neutron	50 pods, warm: times faster than no pool	12000	12000 to 12000	1	at least 1000	yes
`, out.String())
}

func TestABurstIsSummedUpByRank(t *testing.T) {
	var waits []time.Duration
	for i := range 200 {
		waits = append(waits, time.Duration(200-i)*time.Second)
	}
	assert.Equal(t, figures{
		figureFirst: 1, figureMedian: 100.5, figureP99: 198, figureLast: 200,
		figureRequests: 50, figurePerPod: 0.25, figureIdlePorts: 7,
	}, burstFigures(waits, 50, 7))
}

func TestTheBusiestSecondMayStartAtAnyTime(t *testing.T) {
	var requests []request
	for _, ms := range []int64{0, 700, 900, 1100, 1699, 1700, 3000} {
		requests = append(requests, request{sent: time.UnixMilli(ms)})
	}
	assert.Equal(t, 4, peakPerSecond(requests))
}

func TestRunsAreMergedIntoOneFileAndChart(t *testing.T) {
	t.Chdir(t.TempDir())
	synctest.Test(t, func(t *testing.T) {
		const quick = "--scenarios pool,nopool --sizes 1 --repeats 1 "
		for _, args := range []string{"--drivers neutron --json a.json", "--drivers neutron --json a.json", "--drivers nested --json b.json"} {
			_, err := command(t, quick+args)
			require.NoError(t, err)
		}
		out, err := command(t, "--repeats 0 --json a.json --merge b.json --merge b.json --svg chart.svg")
		require.NoError(t, err)
		assert.Contains(t, out, "(simulated)")
		assert.Regexp(t, `neutron +first pod.* 2 +at most 1.3`, out)
		assert.Regexp(t, `nested +first pod.* 1 +at most 1.3`, out)

		_, err = command(t, quick+"--json a.json --max-calls 3")
		assert.ErrorContains(t, err, "MaxCalls 3 cannot be merged")
	})
	merged, err := loadResults("a.json", nil)
	require.NoError(t, err)
	assert.Len(t, merged.Runs, 3)
	chart, err := os.ReadFile("chart.svg")
	require.NoError(t, err)
	for _, text := range []string{"Bare metal (simulated)", "Nested in a VM", policyCold, policyNone} {
		assert.Contains(t, string(chart), text)
	}
}

func TestAFileThatIsNotResultsIsNotOverwritten(t *testing.T) {
	path := filepath.Join(t.TempDir(), "other.json")
	for _, text := range []string{`{"name": "mine"}`, `{"runs": [null]}`, "notes"} {
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		err := execute(t.Context(), []string{"--json", path}, io.Discard, io.Discard)
		assert.ErrorContains(t, err, "not a file of results")
		after, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.Equal(t, text, string(after))
	}
}

func TestBadArgumentsAreRefused(t *testing.T) {
	for args, want := range map[string]string{
		"--sizes 0":                              "from 1 to 1000",
		"--scenarios cold":                       `"cold" is not one of`,
		"--drivers sriov":                        `"sriov" is not one of`,
		"--limit 10":                             "such as 10x2",
		"--repeats 0":                            "needs earlier results",
		"--hosts a":                              "need --cloud",
		"--cloud c":                              "needs --hosts or --vms",
		"--cloud c --hosts a --drivers nested":   "--vms",
		"--cloud c --hosts a,":                   "empty item",
		"--cloud c --hosts a --scenarios active": "needs --ovsdb",
		"--merge missing.json":                   "missing.json",
		"--json missing/bench.json":              "missing/bench.json",
		"burst":                                  `unexpected argument "burst"`,
	} {
		_, err := command(t, args)
		assert.ErrorContains(t, err, want, args)
	}
}
