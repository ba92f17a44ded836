package neutronfake_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/neutronfake"
)

const missingID = "00000000-0000-4000-8000-000000000000"

// A step is one line of a contract script; DESIGN.md gives the syntax.
type step struct {
	where, line                                 string
	save, as, ifMatch, method, path, body, want string
}

var stepSyntax = regexp.MustCompile(`^(?:(\w+) = )?(?:([a-z]+) )?(?:if-match:(\S+) )?([A-Z]+) (\S+)(?: ([^-].*?))?(?: -> (.*))?$`)

func parseStep(t testing.TB, where, line string) step {
	m := stepSyntax.FindStringSubmatch(line)
	require.NotNil(t, m, "%s: cannot parse %q", where, line)
	return step{where, line, m[1], m[2], m[3], m[4], m[5], m[6], m[7]}
}

// contractScripts returns the steps of each script for a release, by file name.
func contractScripts(t testing.TB, release neutronfake.Release) map[string][]step {
	files, err := filepath.Glob("testdata/contract/*.txt")
	require.NoError(t, err)
	own, err := filepath.Glob(fmt.Sprintf("testdata/contract/%d/*.txt", release))
	require.NoError(t, err)
	files = append(files, own...)
	scripts := map[string][]step{}
	for _, file := range files {
		content, err := os.ReadFile(file)
		require.NoError(t, err)
		name := filepath.Base(file)
		for i, line := range strings.Split(string(content), "\n") {
			if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
				s := parseStep(t, fmt.Sprintf("%s:%d", name, i+1), line)
				if on21, on26, differs := strings.Cut(s.want, "; 26: "); differs {
					s.want = map[neutronfake.Release]string{neutronfake.Release21: on21, neutronfake.Release26: on26}[release]
				}
				if s.want != "left out" {
					scripts[name] = append(scripts[name], s)
				}
			}
		}
	}
	return scripts
}

// scriptUsers are those that a step can act as, besides the admin and "nobody".
var scriptUsers = map[string]struct {
	project string // a name among the script's values
	role    neutronfake.Role
}{
	"manager":  {"project", neutronfake.RoleManager},
	"member":   {"project", neutronfake.RoleMember},
	"reader":   {"project", neutronfake.RoleReader},
	"service":  {"project", neutronfake.RoleService},
	"stranger": {"other", neutronfake.RoleMember},
	"outsider": {"other", neutronfake.RoleService},
}

// A player sends steps to one Neutron, real or fake, and remembers what they made.
type player struct {
	admin   *gophercloud.ServiceClient
	logIn   func(projectID string, role neutronfake.Role) (token string)
	plug    func(portID string)
	values  map[string]any // by the name that scripts use
	tokens  map[string]string
	created []string // paths, oldest first
}

// A site is what a fake must share with a lab to give its answers.
type site struct {
	Run             string
	Release         neutronfake.Release
	Extensions      []neutronfake.Extension
	Hosts, Physnets []string
}

func stockSite(release neutronfake.Release) site {
	s := site{
		Run: "contract", Release: release, Extensions: []neutronfake.Extension{neutronfake.ExtPortForwarding},
		Hosts: []string{"node-1", "node-2", "node-3"}, Physnets: []string{"physnet-1", "physnet-2"},
	}
	if release == neutronfake.Release26 {
		s.Extensions = append(s.Extensions, neutronfake.ExtQoS, neutronfake.ExtDNS, neutronfake.ExtTagsOnCreate, neutronfake.ExtTrustedPorts)
	}
	return s
}

func fakePlayer(t testing.TB, s site) (*player, *neutronfake.Server) {
	opts := []neutronfake.Option{neutronfake.WithStockQuotas(), neutronfake.WithKeystone(), neutronfake.WithExtensions(s.Extensions...)}
	opts = append(opts, neutronfake.WithRelease(s.Release))
	fake := neutronfake.Start(t, opts...)
	for i, host := range s.Hosts {
		fake.AddHost(host, s.Physnets[min(i, len(s.Physnets)):min(i+1, len(s.Physnets))]...)
	}
	p := &player{
		admin:  fake.Client(),
		logIn:  func(projectID string, role neutronfake.Role) string { return fake.ClientAs(projectID, role).Token() },
		plug:   func(id string) { require.NoError(t, fake.Plug(id)) },
		values: s.values(neutronfake.DefaultProjectID, "another-project", "neutronfake.test."),
		tokens: map[string]string{},
	}
	p.play(t, step{method: http.MethodPut, path: "quotas/$project", body: `{"quota":{"security_group":-1,"security_group_rule":-1}}`})
	p.play(t, step{method: http.MethodPut, path: "quotas/$other", body: `{"quota":{"port":500}}`})
	return p, fake
}

func (p *player) token(t testing.TB, as string) string {
	switch as {
	case "":
		return p.admin.Token()
	case "nobody":
		return ""
	}
	if p.tokens[as] == "" {
		require.Contains(t, scriptUsers, as)
		p.tokens[as] = p.logIn(p.expand("$"+scriptUsers[as].project), scriptUsers[as].role)
	}
	return p.tokens[as]
}

func (s site) values(project, other, dnsDomain string) map[string]any {
	return map[string]any{
		"run": s.Run, "project": project, "other": other, "domain": dnsDomain, "missing": missingID,
		"host1": s.Hosts[0], "host2": s.Hosts[1], "host3": s.Hosts[2], "physnet1": s.Physnets[0], "physnet2": s.Physnets[1],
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
	// Not the test's context: clean-up plays steps too.
	r, err := http.NewRequestWithContext(context.Background(), s.method,
		p.admin.ResourceBaseURL()+p.expand(s.path), strings.NewReader(p.expand(s.body)))
	require.NoError(t, err, s.where)
	r.Header.Set("Content-Type", "application/json")
	if token := p.token(t, s.as); token != "" {
		r.Header.Set("X-Auth-Token", token)
	}
	if s.ifMatch != "" {
		r.Header.Set("If-Match", p.expand(s.ifMatch))
	}
	response, err := p.admin.HTTPClient.Do(r)
	// Neutron may refuse a long URL, and hang up, before the headers are sent.
	for tries := 1; tries < 10 && s.method == http.MethodGet && errors.Is(err, syscall.EPIPE); tries++ {
		response, err = p.admin.HTTPClient.Do(r)
	}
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
				p.created = append(p.created, p.expand(collection)+"/"+id)
			}
		}
	}
}

// TestContractScriptsGetTheLabsOutcomes needs no lab: TestLiveContract checks
// that the outcomes in the scripts are the real Neutron's.
func TestContractScriptsGetTheLabsOutcomes(t *testing.T) {
	for _, release := range []neutronfake.Release{neutronfake.Release21, neutronfake.Release26} {
		cases := 0
		for name, steps := range contractScripts(t, release) {
			cases += len(steps)
			t.Run(fmt.Sprint(release, " ", name), func(t *testing.T) {
				p, _ := fakePlayer(t, stockSite(release))
				for _, s := range steps {
					require.Equal(t, s.want, p.play(t, s).outcome(), "%s: %s", s.where, s.line)
				}
			})
		}
		require.GreaterOrEqual(t, cases, 200)
		t.Log(cases, "cases for release", release)
	}
}
