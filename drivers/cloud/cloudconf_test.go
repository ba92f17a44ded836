package cloud_test

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/cloud"
)

const cloudConf = `[Global]
auth-url = "https://keystone.example/v3"
username = ada
password = "s3cret #\"1\""
tenant-name = web ; the shop's
domain-name = Staff
region = north
os-endpoint-type = internal

[LoadBalancer]
enabled = true
[LoadBalancerClass "internal"]
floating-subnet-id = s1
`

func loadCloudConf(t *testing.T, text string) (cloud.Credentials, error) {
	require.NoError(t, os.WriteFile("cloud.conf", []byte(text), 0o600))
	return cloud.LoadCloudConf("cloud.conf")
}

func TestEveryFormOfCloudConfIsRead(t *testing.T) {
	isolate(t)
	t.Setenv("OS_REGION_NAME", "south")
	require.NoError(t, os.WriteFile("mine.yaml", []byte(`clouds:
  other: {}
  prod:
    region_name: south
    interface: internal
    auth: {auth_url: "https://keystone.example/v3", username: ada, password: 's3cret #"1"', project_name: web, domain_name: Staff}
`), 0o600))
	plain := cloud.Credentials{
		AuthURL: "https://keystone.example/v3", Username: "ada", Password: `s3cret #"1"`, ProjectName: "web",
		UserDomainName: "Staff", ProjectDomainName: "Staff", Region: "north", Interface: "internal",
	}
	const global = "[Global]\nauth-url=https://k.example\n"
	for text, want := range map[string]cloud.Credentials{
		cloudConf: plain,
		"\ufeff" + strings.ReplaceAll(cloudConf, "\n", "\r\n"):                       plain,
		"[Global]\nuse-clouds=true\nclouds-file=mine.yaml\ncloud=prod\nregion=north": plain,
		global + "application-credential-id=a\napplication-credential-secret=s\ntls-insecure=true": {
			AuthURL: "https://k.example", ApplicationCredentialID: "a", ApplicationCredentialSecret: "s", Insecure: true,
		},
		global + "trust-id=t\ntrustee-id=u\ntrustee-password=p\ntenant-id=p1\nca-file=ca.pem": {
			AuthURL: "https://k.example", TrustID: "t", UserID: "u", Password: "p", CACertFile: "ca.pem",
		},
	} {
		got, err := loadCloudConf(t, text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
}

func TestAFaultyCloudConfIsRefusedWithItsCause(t *testing.T) {
	isolate(t)
	for text, cause := range map[string]string{
		"[Global]\nsecret-name = login":                     "auth-url is not set",
		"[Global]\ntls-insecure=True":                       "tls-insecure",
		"[Global]\npassword = \"s3cret":                     "2:12",
		"[Global]\nuse-clouds=true\nclouds-file=gone.yaml":  "use-clouds: open gone.yaml",
		strings.Replace(cloudConf, "tenant-name", "foo", 1): "without a project",
	} {
		_, err := loadCloudConf(t, text)
		require.ErrorContains(t, err, cause)
		assert.NotContains(t, err.Error(), "s3cret")
	}
}
