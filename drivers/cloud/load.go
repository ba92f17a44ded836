package cloud

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
)

// ErrNoCredentials means that no cloud was named and no openrc file was sourced.
var ErrNoCredentials = errors.New("no OpenStack credentials: name a cloud from clouds.yaml, set OS_CLOUD, or source an openrc file")

// Load reads the named cloud from clouds.yaml and secure.yaml. An empty name
// means $OS_CLOUD or, if that is not set, the OS_ variables of an openrc file;
// with neither, the error is [ErrNoCredentials]. It makes no network call.
func Load(name string) (Credentials, error) {
	env := environment()
	name = cmp.Or(name, env.text("cloud"))
	if name == "" {
		if env.text("auth_url", "auth_type") == "" {
			return Credentials{}, ErrNoCredentials
		}
		c, err := ParseOptions(env)
		if err != nil {
			return Credentials{}, fmt.Errorf("OS_ environment variables: %w", err)
		}
		return c, nil
	}

	options, err := readCloud(name, env)
	if err != nil {
		return Credentials{}, fmt.Errorf("cloud %q: %w", name, err)
	}
	// Horizon leaves the password out of its download.
	for _, option := range []string{"password", "cacert", "cert", "key"} {
		options[option] = cmp.Or(options[option], env[option])
	}
	options["interface"] = cmp.Or(options.text("interface", "endpoint_type"), env["interface"])
	c, err := ParseOptions(options)
	if err != nil {
		return Credentials{}, fmt.Errorf("cloud %q: %w", name, err)
	}
	return c, nil
}

// environment returns OS_AUTH_URL as auth_url, and so on.
func environment() optionSet {
	options := optionSet{}
	for _, variable := range os.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		if option, ok := strings.CutPrefix(name, "OS_"); ok {
			// Sourcing an openrc file saved on Windows leaves this on every value.
			options[strings.ToLower(option)] = strings.TrimSuffix(value, "\r")
		}
	}
	return options
}
