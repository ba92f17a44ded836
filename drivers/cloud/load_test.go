package cloud_test

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/cloud"
)

const (
	plainFile = `clouds:
  prod:
    auth:
      auth_url: $URL/v3
      username: ada
      password: s3cret
      project_id: p1
      user_domain_name: Staff
`
	adaOfStaff    = `"name": "ada", "domain": {"name": "Staff"}`
	adaOfDefault  = `"name": "ada", "domain": {"id": "default"}`
	projectByID   = `"id": "p1"`
	appCredential = `{"identity": {"methods": ["application_credential"], "application_credential": {"id": "ac1", "secret": "s3cret"}}}`
)

func passwordLogin(user, password, project string) string {
	return fmt.Sprintf(`{"identity": {"methods": ["password"], "password": {"user": {%s, "password": %q}}},
		"scope": {"project": {%s}}}`, user, password, project)
}

var plainLogin = passwordLogin(adaOfStaff, "s3cret", projectByID)

func savedOnWindows(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") }

func edited(from, to string) string { return strings.Replace(plainFile, from, to, 1) }

type form struct {
	clouds, secure, public, env string
	login, endpoint             string // what the cloud must see; by default plainLogin and north-public
}

func (f form) check(t *testing.T, name string) {
	isolate(t)
	m := startMockCloud(t)
	m.install(t, map[string]string{"clouds.yaml": f.clouds, "secure.yaml": f.secure, "clouds-public.yaml": f.public})
	m.setenv(t, f.env)

	client, err := cloud.Connect(t.Context(), name)
	require.NoError(t, err)
	endpoint, err := callNeutron(t, client)
	require.NoError(t, err)
	assert.Equal(t, cmp.Or(f.endpoint, "north-public"), endpoint)
	require.Len(t, m.seenLogins(), 1)
	assert.JSONEq(t, cmp.Or(f.login, plainLogin), m.seenLogins()[0])
}

func TestEveryFormOfCloudsYAMLLogsIn(t *testing.T) {
	const horizon = `# Downloaded from the dashboard.
clouds:
  prod:
    auth:
      auth_url: $URL/v3/
      username: "ada"
      project_id: p1
      project_name: "web"
      user_domain_name: "Staff"
    region_name: "north"
    interface: "public"
    identity_api_version: 3
`
	for name, f := range map[string]form{
		"Horizon's, with the password in secure.yaml": {clouds: horizon, secure: "clouds: {prod: {auth: {password: s3cret}}}"},
		"Horizon's, with the password in OS_PASSWORD": {clouds: horizon, env: "OS_PASSWORD=s3cret"},
		"secure.yaml over clouds.yaml":                {clouds: edited("s3cret", "old"), secure: "clouds: {prod: {auth: {password: s3cret}}}"},
		"the file over another openrc":                {clouds: plainFile, env: "OS_PASSWORD=other OS_USERNAME=bob"},
		"a project name with only the user's domain": {
			clouds: edited("project_id: p1", "project_name: web"),
			login:  passwordLogin(adaOfStaff, "s3cret", `"name": "web", "domain": {"name": "Staff"}`),
		},
		"user and project in different domains": {
			clouds: edited("project_id: p1", "project_name: web\n      project_domain_id: d2"),
			login:  passwordLogin(adaOfStaff, "s3cret", `"name": "web", "domain": {"id": "d2"}`),
		},
		"one domain for both": {clouds: edited("user_domain_name", "domain_name")},
		"a user's id beside the name": {
			clouds: plainFile + "      user_id: u1\n",
			login:  passwordLogin(`"id": "u1"`, "s3cret", projectByID),
		},
		"application credential": {
			clouds: `clouds: {prod: {auth_type: v3applicationcredential,
  auth: {auth_url: "$URL", application_credential_id: ac1, application_credential_secret: s3cret}}}`,
			env:   "OS_PASSWORD=other",
			login: appCredential,
		},
		"DevStack's": {
			clouds: `clouds:
  prod:
    auth: {auth_url: "$URL/identity", password: s3cret, project_domain_id: default, project_name: demo,
      user_domain_id: default, username: ada}
    identity_api_version: '3'
    region_name: north
    volume_api_version: '3'
`,
			login: passwordLogin(adaOfDefault, "s3cret", `"name": "demo", "domain": {"id": "default"}`),
		},
		"a password of digits":               {clouds: edited("s3cret", "0012"), login: passwordLogin(adaOfStaff, "0012", projectByID)},
		"a no-break space inside a password": {clouds: edited("s3cret", "s3\u00a0cret"), login: passwordLogin(adaOfStaff, "s3\u00a0cret", projectByID)},
		"saved on Windows":                   {clouds: savedOnWindows(plainFile)},
		"an oddity in other cloud":           {clouds: plainFile + "  other: [1]\n"},
		"lists for other services":           {clouds: plainFile + "    networks: [{name: ext}]\n"},
		"shared through an anchor":           {clouds: edited("prod:", "base: &base") + "  prod: {<<: *base, region_name: south}\n", endpoint: "south-public"},
		"a profile": {
			clouds: edited("      auth_url: $URL/v3\n", "") + "    profile: acme\n",
			public: `public-clouds: {acme: {auth: {auth_url: "$URL"}}}`,
		},
		"internalURL":                                {clouds: plainFile + "    endpoint_type: internalURL\n", endpoint: "north-internal"},
		"a list of regions":                          {clouds: plainFile + "    regions: [south, north]\n", endpoint: "south-public"},
		"an endpoint override":                       {clouds: plainFile + "    network_endpoint_override: $URL/proxy\n", endpoint: "proxy"},
		"a list in region_name":                      {clouds: plainFile + "    region_name: [south, north]\n", endpoint: "south-public"},
		"Neutron's own region":                       {clouds: plainFile + "    region_name: north\n    network_region_name: south\n", endpoint: "south-public"},
		"the first interface that exists":            {clouds: plainFile + "    interface: [admin, internal, public]\n", endpoint: "north-internal"},
		"Neutron's own interface":                    {clouds: plainFile + "    interface: public\n    network-endpoint-type: internal\n", endpoint: "north-internal"},
		"network_endpoint":                           {clouds: plainFile + "    network_endpoint: $URL/proxy\n", endpoint: "proxy"},
		"a second service by type":                   {clouds: plainFile + "    network_service_type: sdn\n", endpoint: "sdn"},
		"a second service by name":                   {clouds: plainFile + "    network_service_name: edge\n", endpoint: "edge"},
		"a Keystone whose path looks like a version": {clouds: edited("/v3", "/dev1/v3")},
		"Keystone v2's address":                      {clouds: edited("/v3", "/v2.0")},
		"a cloud that only secure.yaml has":          {secure: plainFile},
		"auth over the same key beside it":           {clouds: plainFile, secure: "clouds: {prod: {password: other}}"},
		"a CA file that nothing needs":               {clouds: plainFile + "    cacert: missing.pem\n"},
		"an unknown profile that nothing needs":      {clouds: plainFile + "    profile: acme\n    region_name: north\n"},
		"a profile's regions, filled into its addresses": {
			clouds: edited("      auth_url: $URL/v3\n", ""),
			secure: "clouds: {prod: {profile: acme}}",
			public: `public-clouds: {acme: {regions: [dev1, dev2], auth: {auth_url: "$URL/{region_name}"},
  network_endpoint_override: "$URL/in-{region_name}"}}`,
			endpoint: "in-dev1",
		},
		"the cloud's region over its profile's": {
			clouds: plainFile + "    profile: acme\n    region_name: south\n",
			public: "public-clouds: {acme: {regions: [north]}}", endpoint: "south-public",
		},
		"a region with a login of its own": {
			clouds: edited("s3cret", "other") + "    regions: [{name: north, values: {auth: {password: s3cret}}}]\n",
		},
		"OS_REGION_NAME picks a region and its values": {
			clouds:   plainFile + "    regions: [south, {name: north, values: {interface: internal}}]\n",
			env:      "OS_REGION_NAME=north",
			endpoint: "north-internal",
		},
	} {
		t.Run(name, func(t *testing.T) { f.check(t, "prod") })
	}
}

func TestEveryFormOfOpenrcLogsIn(t *testing.T) {
	const base = "OS_AUTH_URL=$URL/v3 OS_USERNAME=ada OS_PASSWORD=s3cret OS_USER_DOMAIN_NAME=Staff "
	const credential = "OS_APPLICATION_CREDENTIAL_ID=ac1 OS_APPLICATION_CREDENTIAL_SECRET=s3cret "
	for name, f := range map[string]form{
		"project domain by name": {
			env:   base + "OS_PROJECT_NAME=web OS_PROJECT_DOMAIN_NAME=Shop",
			login: passwordLogin(adaOfStaff, "s3cret", `"name": "web", "domain": {"name": "Shop"}`),
		},
		"project domain by id": {
			env:   base + "OS_TENANT_NAME=web OS_PROJECT_DOMAIN_ID=d2",
			login: passwordLogin(adaOfStaff, "s3cret", `"name": "web", "domain": {"id": "d2"}`),
		},
		"Horizon's":              {env: base + "OS_PROJECT_ID=p1 OS_PROJECT_NAME=web OS_PROJECT_DOMAIN_ID=d2 OS_INTERFACE=public"},
		"saved on Windows":       {env: strings.ReplaceAll(base+"OS_PROJECT_ID=p1 ", " ", "\r ")},
		"application credential": {env: credential + "OS_AUTH_URL=$URL", login: appCredential},
		"application credential by name": {
			env: base + "OS_APPLICATION_CREDENTIAL_NAME=pool OS_APPLICATION_CREDENTIAL_SECRET=x OS_PASSWORD=",
			login: `{"identity": {"methods": ["application_credential"],
				"application_credential": {"name": "pool", "secret": "x", "user": {` + adaOfStaff + `}}}}`,
		},
		"application credential sourced after a password": {
			env: base + credential + "OS_PROJECT_ID=p1 OS_AUTH_TYPE=v3applicationcredential", login: appCredential,
		},
		"password sourced after an application credential": {env: base + credential + "OS_PROJECT_ID=p1 OS_AUTH_TYPE=password"},
		"both, and no OS_AUTH_TYPE":                        {env: base + credential + "OS_PROJECT_ID=p1"},
		"the cloud named envvars":                          {env: base + "OS_PROJECT_ID=p1 OS_CLOUD=envvars"},
		"a list of regions":                                {env: base + "OS_PROJECT_ID=p1 OS_REGION_NAME=south,north", endpoint: "south-public"},
		"OS_ENDPOINT_TYPE over OS_INTERFACE": {
			env: base + "OS_PROJECT_ID=p1 OS_INTERFACE=public OS_ENDPOINT_TYPE=internalURL", endpoint: "north-internal",
		},
		"a project sourced after the system scope":     {env: base + "OS_PROJECT_ID=p1 OS_SYSTEM_SCOPE=all"},
		"no variables but the password, and one cloud": {clouds: edited("password: s3cret", ""), env: "OS_PASSWORD=s3cret"},
		"a token": {
			env:   base + "OS_PROJECT_ID=p1 OS_AUTH_TYPE=token OS_TOKEN=t0",
			login: `{"identity": {"methods": ["token"], "token": {"id": "t0"}}, "scope": {"project": {"id": "p1"}}}`,
		},
		"OS_CLOUD comes first": {clouds: plainFile, env: "OS_CLOUD=prod OS_AUTH_URL=$URL/other OS_USERNAME=bob"},
	} {
		t.Run(name, func(t *testing.T) { f.check(t, "") })
	}
}

func TestSecureYAMLIsFoundBesideANamedFile(t *testing.T) {
	isolate(t)
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "mine.yaml"), []byte("clouds: {prod: {}}"), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "secure.yaml"), []byte("clouds: {prod: {auth: {password: x}}}"), 0o600))
	t.Setenv("OS_CLIENT_CONFIG_FILE", filepath.Join(dir, "mine.yaml"))

	credentials, err := cloud.Load("prod")
	require.NoError(t, err)
	assert.Equal(t, "x", credentials.Password)
}

func TestAPrivateCertificateIsTrustedOnlyWhenTheFileSaysSo(t *testing.T) {
	for setting, trusted := range map[string]bool{
		"":                                   false,
		"verify: true":                       false,
		"verify: False":                      true,
		"insecure: yes":                      true,
		"cacert: ~/.config/openstack/ca.pem": true,
		"cacert: ~/.config/openstack/windows.pem": true,
	} {
		t.Run(setting, func(t *testing.T) {
			isolate(t)
			m := newMockCloud(t)
			m.Config.ErrorLog = log.New(io.Discard, "", 0)
			m.StartTLS()
			authority := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: m.Certificate().Raw}))
			m.install(t, map[string]string{
				"clouds.yaml": plainFile + "    " + setting,
				"ca.pem":      authority,
				"windows.pem": savedOnWindows(authority),
			})

			client, err := cloud.Connect(t.Context(), "prod")
			if !trusted {
				assert.ErrorContains(t, err, "certificate")
				return
			}
			require.NoError(t, err)
			_, err = callNeutron(t, client)
			assert.NoError(t, err)
		})
	}
}

func TestAClientCertificateSavedOnWindowsIsPresented(t *testing.T) {
	isolate(t)
	m := newMockCloud(t)
	m.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	m.StartTLS()
	key, err := x509.MarshalPKCS8PrivateKey(m.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	m.install(t, map[string]string{
		"clouds.yaml": plainFile + "    verify: false\n    cert: ~/.config/openstack/me.crt\n    key: ~/.config/openstack/me.key",
		"me.crt":      savedOnWindows(string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: m.Certificate().Raw}))),
		"me.key":      savedOnWindows(string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))),
	})

	_, err = cloud.Connect(t.Context(), "prod")
	assert.NoError(t, err)
}

func TestAFaultyCloudIsRefusedWithItsCause(t *testing.T) {
	overTLS := edited("$URL", "https://127.0.0.1:1")
	for cause, file := range map[string]string{
		`which has the clouds ["test"]`:             edited("prod", "test"),
		"clouds.yaml: yaml: line 2":                 edited("  prod", "  @prod"),
		"line 2 is indented with a tab":             edited("  prod", "\tprod"),
		"line 2 has a no-break space":               edited("  prod", "\u00a0\u00a0prod"),
		"line 5 has a no-break space":               edited("ada", "\u00a0ada"),
		"line 6 has a no-break space":               edited("password: ", "password:\u00a0"),
		"auth_url is not set":                       "clouds: {prod: {region_name: north}}",
		`auth_url "keystone/v3" is not an http://`:  edited("$URL", "keystone"),
		"no password, application credential":       edited("password: s3cret", "password:"),
		"needs username or user_id":                 edited("username", "usrname"),
		"application_credential_secret is not set":  edited("password: s3cret", "application_credential_id: ac1"),
		`auth_type "v3oidcpassword" is not support`: plainFile + "    auth_type: v3oidcpassword",
		`interface "private" is not`:                plainFile + "    interface: private",
		`region_name "east"`:                        plainFile + "    region_name: east",
		`verify "maybe" is not true or false`:       plainFile + "    verify: maybe",
		"cacert: open missing.pem":                  overTLS + "    cacert: missing.pem",
		"no PEM certificate":                        overTLS + "    cacert: ~/.config/openstack/clouds.yaml",
		"key is set without cert":                   overTLS + "    key: client.key",
		"cacert: open absent.pem":                   plainFile + "    cacert: absent.pem\n    network_endpoint_override: https://127.0.0.1:1",
		"system_scope without a project":            edited("project_id: p1", "system_scope: all"),
		"domain_name without a project":             edited("project_id: p1", "domain_name: Staff"),
		"trust_id and project_id are both set":      plainFile + "      trust_id: t1",
		"project_id in line 7 is not a single":      edited("p1", "[p1, p2]"),
		"password in line 6 is not a single":        edited("s3cret", "!s3cret"),
		"starts with * refers to no anchor":         edited("s3cret", "*s3cret"),
		"auth_url refers to {region_name}":          edited("/v3", "/{region_name}"),
		`profile "acme" is in no clouds-public`:     plainFile + "    profile: acme",
		"line 9: an item of regions":                plainFile + "    regions: [{name: north, interface: internal}]",
		`but regions starts with "north"`:           plainFile + "    regions: [north, south]\n    region_name: south",
		"endpoint_override names no service":        plainFile + "    endpoint_override: $URL/ironic",
		"network_service_name":                      plainFile + "    network_service_name: quantum",
		"but got 401":                               edited("s3cret", "wrong-s3cret"),
	} {
		t.Run(cause, func(t *testing.T) {
			isolate(t)
			startMockCloud(t).install(t, map[string]string{"clouds.yaml": file})
			_, err := cloud.Connect(t.Context(), "prod")
			require.ErrorContains(t, err, cause)
			assert.NotContains(t, err.Error(), "s3cret")
		})
	}
}

func TestNoCloudAndNoOpenrcIsErrNoCredentials(t *testing.T) {
	isolate(t)
	m := startMockCloud(t)
	for _, file := range []string{"", plainFile + "  test: {}"} {
		m.install(t, map[string]string{"clouds.yaml": file, "secure.yaml": ""})
		_, err := cloud.Load("")
		assert.ErrorIs(t, err, cloud.ErrNoCredentials)
	}
}

func TestARegionLeftInTheShellDoesNotMoveACloud(t *testing.T) {
	isolate(t)
	startMockCloud(t).install(t, map[string]string{"clouds.yaml": plainFile + "    region_name: north"})
	t.Setenv("OS_REGION_NAME", "south")
	_, err := cloud.Load("prod")
	assert.ErrorContains(t, err, `OS_REGION_NAME "south" is not among`)
}
