package cloud

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
)

// ErrNoCredentials means that no cloud was named, no openrc file was sourced, and
// clouds.yaml does not have exactly one cloud.
var ErrNoCredentials = errors.New("no OpenStack credentials: name a cloud from clouds.yaml, set OS_CLOUD, or source an openrc file")

// Load reads the named cloud from clouds.yaml and secure.yaml. An empty name means
// $OS_CLOUD, or else the OS_ variables of an openrc file, or else the only cloud
// in the files; with none of these, the error is [ErrNoCredentials]. It makes no
// network call. docs/credentials.md has the rules.
func Load(name string) (Credentials, error) { return newSource(name).load() }

// source says where a cloud is described. It keeps the environment and the working
// directory of its making, so that a later load reads the same files.
type source struct {
	name                   string
	env                    map[string]string
	dirs                   []string
	cloudsPath, securePath string // empty: search dirs
}

func newSource(name string) *source {
	env := environment()
	return &source{
		name:       cmp.Or(name, strings.TrimSpace(env["cloud"])),
		env:        env,
		dirs:       searchDirs(),
		cloudsPath: absolute(env["client_config_file"]),
		securePath: absolute(env["client_secure_file"]),
	}
}

func (s *source) load() (Credentials, error) {
	if s.wantsOpenrc() {
		c, err := s.complete(s.openrcEntry(), "")
		if err != nil {
			return Credentials{}, fmt.Errorf("OS_ environment variables: %w", err)
		}
		return c, nil
	}
	e, err := s.fileEntry()
	if err != nil {
		return Credentials{}, err
	}
	s.fillFromEnvironment(e)
	c, err := s.complete(e, strings.TrimSpace(s.env["region_name"]))
	if err != nil {
		return Credentials{}, fmt.Errorf("cloud %q: %w", s.name, err)
	}
	return c, nil
}

// To the Python client, the variables are a cloud named "envvars".
func (s *source) wantsOpenrc() bool {
	sourced := strings.TrimSpace(s.env["auth_url"]+s.env["auth_type"]+s.env["profile"]) != ""
	return sourced && (s.name == "" || s.name == cmp.Or(s.env["cloud_name"], "envvars"))
}

func (s *source) openrcEntry() entry {
	e := merge()
	for key, value := range s.env {
		e.Others.set(key, value)
	}
	delete(e.Others, "cloud") // in a file, the old word for profile
	return e
}

// fileEntry keeps the name of an only cloud, which a later load must find again.
func (s *source) fileEntry() (entry, error) {
	files, err := s.readClouds()
	if err != nil {
		return entry{}, err
	}
	names, path := files.names(), cmp.Or(files.main.path, files.secure.path)
	switch {
	case s.name == "" && len(names) == 1:
		s.name = names[0]
	case s.name == "" && len(names) == 0:
		return entry{}, ErrNoCredentials
	case s.name == "":
		return entry{}, fmt.Errorf("%w; %s has the clouds %q", ErrNoCredentials, path, names)
	case path == "":
		return entry{}, fmt.Errorf("cloud %q: no clouds.yaml in %s; OS_CLIENT_CONFIG_FILE can name one", s.name, strings.Join(s.dirs, ", "))
	case !slices.Contains(names, s.name):
		return entry{}, fmt.Errorf("cloud %q: not in %s, which has the clouds %q", s.name, path, names)
	}
	return files.entry(s.name)
}

func (s *source) complete(e entry, region string) (Credentials, error) {
	profile, err := s.readProfile(e, region)
	if err != nil {
		return Credentials{}, err
	}
	if e, err = e.inRegion(region, profile); err != nil {
		return Credentials{}, err
	}
	return e.credentials()
}

// fillFromEnvironment adds what people keep out of the file, as Horizon does the password.
func (s *source) fillFromEnvironment(e entry) {
	isSet := func(key string) bool { value, err := e.value(key); return value != "" || err != nil }
	for _, key := range []string{"password", "interface", "cacert", "cert", "key"} {
		hasOtherSecret := key == "password" && isSet("application_credential_secret")
		if s.env[key] != "" && !isSet(key) && !hasOtherSecret {
			e.Others.set(key, s.env[key])
		}
	}
}

// environment returns OS_AUTH_URL as auth_url, and so on.
func environment() map[string]string {
	options := map[string]string{}
	for _, variable := range os.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		if option, ok := strings.CutPrefix(name, "OS_"); ok {
			// Sourcing an openrc file saved on Windows leaves this on every value.
			options[strings.ToLower(option)] = strings.TrimSuffix(value, "\r")
		}
	}
	return options
}
