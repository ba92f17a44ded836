package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/google/uuid"
)

// Who got the ports.
const (
	policyCold  = "cold pool"
	policyEmpty = "empty pool" // cold, but its Spec has been looked up
	policyWarm  = "warm pool"
	policyNone  = "no pool"
	policyKuryr = "Kuryr's policy"
	policyPlain = "plain " // followed by a shape
)

var poolPolicies = []string{policyCold, policyEmpty, policyWarm}

// figure names a measured number, in the JSON file too.
type figure string

const (
	figureFirst          figure = "first_pod_seconds"
	figureMedian         figure = "median_pod_seconds"
	figureP99            figure = "p99_pod_seconds"
	figureLast           figure = "last_pod_seconds"
	figureRequests       figure = "requests"
	figurePerPod         figure = "requests_per_pod"
	figureIdlePorts      figure = "idle_ports"
	figureActiveRequests figure = "wait_active_requests"
	figureLag            figure = "worst_lag_seconds"
	figureLagFromAsking  figure = "worst_lag_from_asking_seconds"
	figureAtOnce         figure = "most_requests_at_once"
	figurePerSecond      figure = "most_requests_in_a_second"
	figureNotLists       figure = "requests_other_than_lists"
	figurePerMinute      figure = "requests_per_minute"
	figureMinutes        figure = "minutes"
)

type figures map[figure]float64

func burstFigures(waits []time.Duration, requests, idlePorts int) figures {
	sorted := make([]float64, len(waits))
	for i, wait := range slices.Sorted(slices.Values(waits)) {
		sorted[i] = wait.Seconds()
	}
	pods := float64(len(sorted))
	return figures{
		figureFirst: sorted[0], figureMedian: median(sorted),
		figureP99: sorted[int(math.Ceil(0.99*pods))-1], figureLast: sorted[len(sorted)-1],
		figureRequests: float64(requests), figurePerPod: float64(requests) / pods, figureIdlePorts: float64(idlePorts),
	}
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// series is what is measured once in each round.
type series struct {
	Scenario string `json:"scenario"`
	Driver   string `json:"driver"`
	Policy   string `json:"policy"`
	Pods     int    `json:"pods"`
}

type sample struct {
	series
	Round   int     `json:"round"`
	Figures figures `json:"figures"`
}

// setup is what runs must share to be merged.
type setup struct {
	Cloud           string `json:"cloud,omitempty"`
	FakeSpeed       int    `json:"simulated_at_speed,omitempty"`
	MaxCalls        int    `json:"max_calls,omitempty"`
	MaxCallsPerPool int    `json:"max_calls_per_pool,omitempty"`
	NoKeepAlive     bool   `json:"no_keep_alive,omitempty"`
}

func (s setup) String() string {
	text := fmt.Sprintf("the cloud %q", s.Cloud)
	if s.Cloud == "" {
		text = fmt.Sprintf("the fake at speed %d (simulated)", s.FakeSpeed)
	}
	if s.MaxCalls != 0 {
		text += fmt.Sprintf(", MaxCalls %d", s.MaxCalls)
	}
	if s.MaxCallsPerPool != 0 {
		text += fmt.Sprintf(", MaxCallsPerPool %d", s.MaxCallsPerPool)
	}
	if s.NoKeepAlive {
		text += ", without keep-alive"
	}
	return text
}

// run is one invocation. Its ID also names its network and marks its ports.
type run struct {
	ID      string    `json:"id"`
	Started time.Time `json:"started"`
	Setup   setup     `json:"setup"`
	Client  string    `json:"client"`
	Samples []sample  `json:"samples"`
}

func newRun(opts options) *run {
	return &run{
		ID: "bench-" + uuid.NewString()[:8], Started: time.Now().UTC().Truncate(time.Second), Setup: opts.setup,
		Client: fmt.Sprintf("%s %s/%s, %d CPUs", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU()),
	}
}

type results struct {
	// Ratios are for the file's readers. They are worked out anew from Runs.
	Ratios []ratio `json:"ratios"`
	Runs   []*run  `json:"runs"`
}

// loadResults merges files, of which own need not exist yet.
func loadResults(own string, others []string) (*results, error) {
	all := &results{}
	if _, err := os.Stat(own); !errors.Is(err, fs.ErrNotExist) {
		others = append([]string{own}, others...)
	}
	for _, path := range others {
		if err := all.addFile(path); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	return all, nil
}

func (r *results) addFile(path string) error {
	data, err := os.ReadFile(path)
	if err != nil || len(data) == 0 {
		return err
	}
	var file results
	if err := json.Unmarshal(data, &file); err != nil {
		return fmt.Errorf("not a file of results: %w", err)
	}
	if file.Runs == nil || slices.Contains(file.Runs, nil) {
		return errors.New("not a file of results")
	}
	for _, earlier := range file.Runs {
		if len(earlier.Samples) == 0 {
			continue
		}
		if err := r.add(earlier); err != nil {
			return err
		}
	}
	return nil
}

func (r *results) add(next *run) error {
	if len(r.Runs) > 0 && r.Runs[0].Setup != next.Setup {
		return fmt.Errorf("results from %v cannot be merged with those from %v; use another --json file", next.Setup, r.Runs[0].Setup)
	}
	if !slices.ContainsFunc(r.Runs, func(known *run) bool { return known.ID == next.ID }) {
		r.Runs = append(r.Runs, next)
	}
	return nil
}

// save replaces the file in one step, as it may hold hours of earlier runs.
func (r *results) save(path string) error {
	if path == "" {
		return nil
	}
	r.Ratios = r.ratios()
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	if err := os.WriteFile(path+".new", append(data, '\n'), 0o644); err != nil { //nolint:gosec // Results are for sharing.
		return err
	}
	return os.Rename(path+".new", path)
}

// round has the samples that were taken side by side.
type round map[series]figures

func (r *results) rounds() []round {
	var all []round
	for _, one := range r.Runs {
		byNumber := map[int]round{}
		for _, s := range one.Samples {
			if byNumber[s.Round] == nil {
				byNumber[s.Round] = round{}
				all = append(all, byNumber[s.Round])
			}
			byNumber[s.Round][s.series] = s.Figures
		}
	}
	return all
}

// series lists what was measured, in the order of the report.
func (r *results) series() []series {
	var all []series
	for _, one := range r.Runs {
		for _, s := range one.Samples {
			all = append(all, s.series)
		}
	}
	rank := func(list []string, item string) uint { return uint(slices.Index(list, item)) } // Unlisted items come last.
	policies := slices.Concat(poolPolicies, []string{policyNone, policyKuryr})
	slices.SortFunc(all, func(a, b series) int {
		return cmp.Or(
			cmp.Compare(rank(allDrivers, a.Driver), rank(allDrivers, b.Driver)),
			cmp.Compare(slices.Index(allScenarios, a.Scenario), slices.Index(allScenarios, b.Scenario)),
			cmp.Compare(a.Pods, b.Pods),
			cmp.Compare(rank(policies, a.Policy), rank(policies, b.Policy)),
			cmp.Compare(a.Policy, b.Policy))
	})
	return slices.Compact(all)
}

// values returns one figure of a series from every round that has it.
func (r *results) values(key series, name figure) []float64 {
	var values []float64
	for _, round := range r.rounds() {
		if value, ok := round[key][name]; ok {
			values = append(values, value)
		}
	}
	return values
}
