//go:build live

package neutronfake_test

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/internal/livetest"
	"github.com/portpool/portpool/neutronfake"
)

var (
	firstSeed = flag.Uint64("contract.seed", 1, "first seed of TestLiveGeneratedSequences")
	seedCount = flag.Uint64("contract.seeds", 2, "how many seeds it tries")
)

func TestLiveContract(t *testing.T) {
	for name, steps := range contractScripts(t, labRelease(t)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			compare(t, steps)
		})
	}
}

func TestLiveGeneratedSequences(t *testing.T) {
	for i := range *seedCount {
		t.Run(fmt.Sprint("seed ", *firstSeed+i), func(t *testing.T) {
			t.Parallel()
			compare(t, generate(t, *firstSeed+i, 60))
		})
	}
}

// compare plays steps on the lab and on a fake, and requires the same answers.
func compare(t *testing.T, steps []step) {
	lab, like := labPlayer(t)
	fake, _ := fakePlayer(t, like)
	compareAnswers(t, steps, lab.playAll(t, steps), fake.playAll(t, steps))
}

// playAll returns normalized answers.
func (p *player) playAll(t *testing.T, steps []step) []answer {
	answers := make([]answer, len(steps))
	for i, s := range steps {
		answers[i] = p.play(t, s)
		answers[i].body = p.normalize(s, answers[i])
	}
	return answers
}

func compareAnswers(t *testing.T, steps []step, lab, fake []answer) {
	for i, s := range steps {
		want, got := lab[i], fake[i]
		if s.want != "" && s.want != want.outcome() {
			t.Errorf("%s: %s\n\tthe lab answers %s", s.where, s.line, want.outcome())
		}
		if want.outcome() != got.outcome() {
			t.Errorf("%s: %s\n\tlab:  %s %.400s\n\tfake: %s %.400s", s.where, s.line,
				want.outcome(), encode(want.body), got.outcome(), encode(got.body))
			if s.want == "" && s.method != http.MethodGet && min(want.status, got.status) < http.StatusBadRequest {
				return // the two now hold different things
			}
		} else if found := differences("", want.body, got.body); len(found) > 0 {
			t.Errorf("%s: %s\n\t%s", s.where, s.line, strings.Join(found, "\n\t"))
		}
	}
}

func encode(value any) string {
	encoded, _ := json.Marshal(value)
	return string(encoded)
}

func differences(path string, lab, fake any) []string {
	if encode(lab) == encode(fake) {
		return nil
	}
	var found []string
	labObject, _ := lab.(map[string]any)
	if fakeObject, ok := fake.(map[string]any); ok && labObject != nil {
		both := maps.Clone(labObject)
		maps.Copy(both, fakeObject)
		for _, key := range slices.Sorted(maps.Keys(both)) {
			found = append(found, differences(path+"."+key, valueOr(labObject, key), valueOr(fakeObject, key))...)
		}
		return found
	}
	labList, _ := lab.([]any)
	if fakeList, _ := fake.([]any); len(labList) > 0 && len(labList) == len(fakeList) {
		for i := range labList {
			found = append(found, differences(fmt.Sprint(path, ".", i), labList[i], fakeList[i])...)
		}
		return found
	}
	return []string{fmt.Sprintf("%s: lab %.400s, fake %.400s", path, encode(lab), encode(fake))}
}

func valueOr(o map[string]any, key string) any {
	if value, ok := o[key]; ok {
		return value
	}
	return "(absent)"
}

// What two Neutrons would choose differently.
var chosen = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|fa:16:3e(:[0-9a-f]{2}){3}|` +
	`\d{4}-\d\d-\d\d[T ]\d\d:\d\d:[\d.:+Z]+`)

var picked = regexp.MustCompile(`\d+\.\d+\.\d+\.\d+|tunnel ID \d+|revision is \d+`)

// A normalizer replaces saved ids by their names, masks what is chosen at
// random, and sorts the lists that have no set order.
type normalizer struct {
	names   *strings.Replacer
	request string
	ordered bool
	// exactRevisions is off for Neutron 26, where each extension adds steps of its own.
	exactRevisions bool
}

func (p *player) normalize(s step, a answer) any {
	var pairs []string
	name := func(value any, as string) {
		if id, ok := child(value, "id").(string); ok {
			pairs = append(pairs, id, as)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(p.values)) {
		name(p.values[key], "$"+key)
		items, _ := p.values[key].([]any)
		for i, item := range items {
			name(item, fmt.Sprint("$", key, ".", i))
		}
	}
	for _, project := range []string{"project", "other", "domain"} {
		if id, ok := p.values[project].(string); ok {
			pairs = append(pairs, id, "$"+project)
		}
	}
	n := normalizer{strings.NewReplacer(pairs...), s.body, s.method == http.MethodPost || strings.Contains(s.path, "sort_key"),
		os.Getenv("LAB_RELEASE") == "21"}

	// Only refusals that name a resource are worded alike.
	if refusal, ok := child(a.body, "NeutronError").(map[string]any); ok {
		message, _ := refusal["message"].(string)
		message, _, _ = strings.Cut(message, "\n")
		refusal["message"] = picked.ReplaceAllString(message, "?")
		if a.status != http.StatusNotFound && a.status != http.StatusConflict && a.status != http.StatusPreconditionFailed {
			delete(refusal, "message")
		}
	}
	if s.method != http.MethodGet && strings.Contains(s.path, "fields=") && a.status < http.StatusBadRequest {
		return nil // Neutron heeds fields in only some writes, so a script uses it to say that the body is left out
	}
	return n.value(a.body, 0)
}

func (n normalizer) value(value any, depth int) any {
	switch v := value.(type) {
	case string:
		return chosen.ReplaceAllString(n.names.Replace(v), "?")
	case []any:
		items := make([]any, len(v))
		for i, item := range v {
			items[i] = n.value(item, depth+1)
		}
		if !n.ordered || depth > 1 {
			slices.SortFunc(items, func(a, b any) int { return cmp.Compare(encode(a), encode(b)) })
		}
		return items
	case map[string]any:
		return n.object(v, depth)
	}
	return value
}

func (n normalizer) object(o map[string]any, depth int) map[string]any {
	masked := map[string]any{}
	for key, value := range o {
		text, _ := value.(string)
		switch {
		case key == "standard_attr_id": // a database key that Neutron lets slip
			continue
		case key == "dns_assignment": // it spells out the addresses, which are chosen at random
			items, _ := value.([]any)
			value = len(items)
		case key == "revision_number" && (!n.exactRevisions || o["routes"] != nil || o["floating_ip_address"] != nil),
			key == "status" && o["floating_ip_address"] != nil, // OVN changes these in the background
			key == "ha", key == "belongs_to_default_sg", // only some replies have these
			o["addresses"] != nil && slices.Contains([]string{"shared", "created_at", "updated_at", "revision_number"}, key):
			continue
		case key == "href":
			link, _ := url.Parse(text)
			value = link.Path + "?" + link.Query().Encode()
		case value == nil:
		case key == "provider:segmentation_id", key == "segmentation_id" && o["network_type"] != nil:
			value = "?"
		case key == "ip_address" && o["subnet_id"] != nil, key == "floating_ip_address":
			if !strings.Contains(n.request, `"`+text+`"`) {
				value = "?"
			}
		}
		masked[key] = n.value(value, depth+1)
	}
	return masked
}

func TestLiveAttachedFloatingIP(t *testing.T) {
	c := livetest.New(t)
	c.RequireBackend("ovn") // the backend that the fake plays
	labPort := c.CreatePort(c.Network("10.0.0.0/24").ID, nil).ID
	c.FloatingIP(labPort)
	f := newFixture(t, "10.0.0.0/24")
	fakePort := f.addPort(neutronfake.PortOpts{}).ID
	_, err := f.AttachFloatingIP(fakePort)
	require.NoError(t, err)

	lab := &player{admin: c.Admin, values: map[string]any{"port": labPort}}
	fake := &player{admin: f.client, values: map[string]any{"port": fakePort}}
	for _, line := range []string{
		`ips = GET floatingips?port_id=$port&port_id=$missing&fields=id&fields=port_id&fields=port_details`,
		`PUT floatingips/${ips.0} {"floatingip":{"port_id":null}}`,
		`GET floatingips?port_id=$port`,
		`PUT floatingips/${ips.0} {"floatingip":{"port_id":"$port"}}`,
		`DELETE ports/$port`,
		`GET floatingips/${ips.0}?fields=port_id&fields=fixed_ip_address&fields=port_details`,
	} {
		s := parseStep(t, "", line)
		want, got := lab.play(t, s), fake.play(t, s)
		assert.Less(t, want.status, http.StatusBadRequest, line)
		assert.Equal(t, want.status, got.status, line)
		if s.method == http.MethodPut {
			assert.Equal(t, child(child(want.body, "floatingip"), "status"), child(child(got.body, "floatingip"), "status"), line)
		}
		if s.method == http.MethodGet { // a write's reply would show the router
			assert.Empty(t, differences("", lab.normalize(s, want), fake.normalize(s, got)), line)
		}
	}
}
