package cloud

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// gophercloud's reader of these files panics on an entry without "auth", and
// drops endpoint overrides, per-region values and default_domain.

// cloudsFile is clouds.yaml, secure.yaml or clouds-public.yaml. Entries stay
// undecoded, so that an oddity in one cloud does not affect the others.
type cloudsFile struct {
	Clouds   map[string]yaml.Node `yaml:"clouds"`
	Profiles map[string]yaml.Node `yaml:"public-clouds"`
}

type entry struct {
	Auth    map[string]yaml.Node `yaml:"auth"`
	Regions []region             `yaml:"regions"`
	Others  map[string]yaml.Node `yaml:",inline"`
}

type region struct {
	Name   string `yaml:"name"`
	Values entry  `yaml:"values"`
}

// UnmarshalYAML accepts a bare name too.
func (r *region) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind == yaml.ScalarNode {
		return node.Decode(&r.Name)
	}
	type plain region
	return node.Decode((*plain)(r))
}

// options flattens the entry. Lists and maps configure other services, and are left out.
func (e entry) options() optionSet {
	options := optionSet{}
	for _, nodes := range []map[string]yaml.Node{e.Others, e.Auth} {
		for name, node := range nodes {
			var value string
			if node.Decode(&value) == nil && value != "" {
				options[strings.ReplaceAll(name, "-", "_")] = value
			}
		}
	}
	return options
}

// readCloud merges a cloud's profile, clouds.yaml and secure.yaml, the later over the earlier.
func readCloud(name string, env optionSet) (optionSet, error) {
	dirs := searchDirs()
	path := cmp.Or(env.text("client_config_file"), findFile("clouds", dirs))
	if path == "" {
		return nil, fmt.Errorf("no clouds.yaml in %s; OS_CLIENT_CONFIG_FILE can name one", strings.Join(dirs, ", "))
	}
	dirs = slices.Insert(dirs, 0, filepath.Dir(path))

	file, err := readCloudsFile(path)
	if err != nil {
		return nil, err
	}
	if _, ok := file.Clouds[name]; !ok {
		return nil, fmt.Errorf("not in %s, which has the clouds %q", path, slices.Sorted(maps.Keys(file.Clouds)))
	}
	main, err := decodeEntry(path, file.Clouds[name])
	if err != nil {
		return nil, err
	}
	secure, err := readSecrets(name, cmp.Or(env.text("client_secure_file"), findFile("secure", dirs)))
	if err != nil {
		return nil, err
	}
	profile, err := readProfile(main.options().text("profile", "cloud"), findFile("clouds-public", dirs))
	if err != nil {
		return nil, err
	}
	return merge(env.text("region_name"), profile, main, secure), nil
}

func readSecrets(name, path string) (entry, error) {
	if path == "" {
		return entry{}, nil
	}
	file, err := readCloudsFile(path)
	if err != nil {
		return entry{}, err
	}
	return decodeEntry(path, file.Clouds[name])
}

// A profile that is not found is no error: the Python client has some built in,
// and an entry that names one often gives its own auth_url too.
func readProfile(name, path string) (entry, error) {
	if name == "" || path == "" {
		return entry{}, nil
	}
	file, err := readCloudsFile(path)
	if err != nil {
		return entry{}, err
	}
	return decodeEntry(path, file.Profiles[name])
}

func merge(regionName string, entries ...entry) optionSet {
	options := optionSet{}
	var regions []region
	for _, e := range entries {
		maps.Copy(options, e.options())
		if len(e.Regions) > 0 {
			regions = e.Regions
		}
	}
	regionName = cmp.Or(regionName, options.text("region_name"))
	for _, r := range regions {
		regionName = cmp.Or(regionName, r.Name)
		if r.Name == regionName {
			maps.Copy(options, r.Values.options())
		}
	}
	options["region_name"] = regionName
	return options
}

func readCloudsFile(path string) (cloudsFile, error) {
	var file cloudsFile
	text, err := os.ReadFile(path)
	if err != nil {
		return file, err
	}
	if err := yaml.Unmarshal(text, &file); err != nil {
		return file, fmt.Errorf("%s: %w", path, err)
	}
	return file, nil
}

func decodeEntry(path string, node yaml.Node) (entry, error) {
	var e entry
	if err := node.Decode(&e); err != nil {
		return e, fmt.Errorf("%s: %w", path, err)
	}
	return e, nil
}

func searchDirs() []string {
	dirs := []string{"."}
	if config := os.Getenv("XDG_CONFIG_HOME"); config != "" {
		dirs = append(dirs, filepath.Join(config, "openstack"))
	}
	if home, err := os.UserHomeDir(); err == nil {
		dirs = append(dirs, filepath.Join(home, ".config", "openstack"))
	}
	return append(dirs, "/etc/openstack")
}

// findFile returns the first file with that base name, or "".
func findFile(base string, dirs []string) string {
	for _, dir := range dirs {
		for _, extension := range []string{".yaml", ".yml", ".json"} {
			path := filepath.Join(dir, base+extension)
			if _, err := os.Stat(path); err == nil {
				return path
			}
		}
	}
	return ""
}
