package neutronfake_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/neutronfake"
)

const missingID = "00000000-0000-4000-8000-000000000000"

// A step is one line of a contract script; docs/neutronfake.md gives the syntax.
type step struct {
	where, line                                 string
	save, as, ifMatch, method, path, body, want string
}

var stepSyntax = regexp.MustCompile(`^(?:(\w+) = )?(?:(member|nobody) )?(?:if-match:(\S+) )?([A-Z]+) (\S+)(?: ([^-].*?))?(?: -> (.*))?$`)

func parseStep(t testing.TB, where, line string) step {
	m := stepSyntax.FindStringSubmatch(line)
	require.NotNil(t, m, "%s: cannot parse %q", where, line)
	return step{where, line, m[1], m[2], m[3], m[4], m[5], m[6], m[7]}
}

// contractScripts returns the steps of each script, by file name.
func contractScripts(t testing.TB) map[string][]step {
	files, err := filepath.Glob("testdata/contract/*.txt")
	require.NoError(t, err)
	scripts := map[string][]step{}
	for _, file := range files {
		content, err := os.ReadFile(file)
		require.NoError(t, err)
		name := filepath.Base(file)
		for i, line := range strings.Split(string(content), "\n") {
			if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
				scripts[name] = append(scripts[name], parseStep(t, fmt.Sprintf("%s:%d", name, i+1), line))
			}
		}
	}
	return scripts
}

// A player sends steps to one Neutron, real or fake, and remembers what they made.
type player struct {
	admin, member *gophercloud.ServiceClient
	plug          func(portID string)
	values        map[string]any // by the name that scripts use
	created       []string       // paths, oldest first
}

var fakeHosts = []string{"node-1", "node-2", "node-3"}

// fakePlayer sets a fake up like the lab.
func fakePlayer(t testing.TB, run string, hosts, physnets []string) (*player, *neutronfake.Server) {
	fake := neutronfake.Start(t, neutronfake.WithStockQuotas(), neutronfake.WithKeystone())
	for i, host := range hosts {
		fake.AddHost(host, physnets[min(i, len(physnets)):min(i+1, len(physnets))]...)
	}
	p := &player{
		admin: fake.Client(), member: fake.MemberClient(neutronfake.DefaultProjectID),
		plug:   func(id string) { require.NoError(t, fake.Plug(id)) },
		values: scriptValues(run, neutronfake.DefaultProjectID, "another-project", hosts, physnets),
	}
	p.play(t, step{method: http.MethodPut, path: "quotas/$project", body: `{"quota":{"security_group":-1,"security_group_rule":-1}}`})
	p.play(t, step{method: http.MethodPut, path: "quotas/$other", body: `{"quota":{"port":500}}`})
	return p, fake
}

func offlinePlayer(t testing.TB) (*player, *neutronfake.Server) {
	return fakePlayer(t, "contract", fakeHosts, []string{"physnet-1", "physnet-2"})
}

func scriptValues(run, project, other string, hosts, physnets []string) map[string]any {
	return map[string]any{
		"run": run, "project": project, "other": other, "missing": missingID,
		"host1": hosts[0], "host2": hosts[1], "host3": hosts[2], "physnet1": physnets[0], "physnet2": physnets[1],
		"text255": strings.Repeat("é", 255), "text256": strings.Repeat("x", 256), "text9000": strings.Repeat("x", 9000),
	}
}

// expand fills in $name, which is a value or a saved resource's id, and ${name.key.0}.
func (p *player) expand(text string) string {
	return os.Expand(text, func(reference string) string {
		var value any = p.values
		for key := range strings.SplitSeq(reference, ".") {
			value = child(value, key)
		}
		if id := child(value, "id"); id != nil {
			value = id
		}
		if value == nil {
			return missingID
		}
		return fmt.Sprint(value)
	})
}

func child(value any, key string) any {
	switch v := value.(type) {
	case map[string]any:
		return v[key]
	case []any:
		if i, err := strconv.Atoi(key); err == nil && i >= 0 && i < len(v) {
			return v[i]
		}
	}
	return nil
}

type answer struct {
	status int
	body   any
}

// outcome is the status, and the type of a NeutronError.
func (a answer) outcome() string {
	kind, _ := child(child(a.body, "NeutronError"), "type").(string)
	return strings.TrimSpace(fmt.Sprint(a.status, " ", kind))
}

func (p *player) play(t testing.TB, s step) answer {
	if s.method == "PLUG" {
		p.plug(p.expand(s.path))
		return answer{status: http.StatusOK}
	}
	client := p.admin
	if s.as == "member" {
		client = p.member
	}
	// Not the test's context: clean-up plays steps too.
	r, err := http.NewRequestWithContext(context.Background(), s.method,
		client.ResourceBaseURL()+p.expand(s.path), strings.NewReader(p.expand(s.body)))
	require.NoError(t, err, s.where)
	r.Header.Set("Content-Type", "application/json")
	if s.as != "nobody" {
		r.Header.Set("X-Auth-Token", client.Token())
	}
	if s.ifMatch != "" {
		r.Header.Set("If-Match", p.expand(s.ifMatch))
	}
	response, err := client.HTTPClient.Do(r)
	require.NoError(t, err, s.where)
	defer response.Body.Close()

	a := answer{status: response.StatusCode}
	decoder := json.NewDecoder(response.Body)
	decoder.UseNumber()
	if err := decoder.Decode(&a.body); err != nil {
		require.ErrorIs(t, err, io.EOF, "%s: the reply is not JSON", s.where)
	}
	if a.status < http.StatusMultipleChoices {
		p.remember(s, a)
	}
	return a
}

func (p *player) remember(s step, a answer) {
	wrapper, _ := a.body.(map[string]any)
	for key, content := range wrapper {
		if s.save != "" && !strings.HasSuffix(key, "_links") {
			p.values[s.save] = content
		}
		items, many := content.([]any)
		if !many {
			items = []any{content}
		}
		for _, item := range items {
			if id, ok := child(item, "id").(string); ok && s.method == http.MethodPost {
				collection, _, _ := strings.Cut(s.path, "?")
				p.created = append(p.created, collection+"/"+id)
			}
		}
	}
}

// TestContractScriptsGetTheLabsOutcomes needs no lab: TestLiveContract checks
// that the outcomes in the scripts are the real Neutron's.
func TestContractScriptsGetTheLabsOutcomes(t *testing.T) {
	cases := 0
	for name, steps := range contractScripts(t) {
		cases += len(steps)
		t.Run(name, func(t *testing.T) {
			p, _ := offlinePlayer(t)
			for _, s := range steps {
				require.Equal(t, s.want, p.play(t, s).outcome(), "%s: %s", s.where, s.line)
			}
		})
	}
	require.GreaterOrEqual(t, cases, 200)
	t.Log(cases, "cases")
}
