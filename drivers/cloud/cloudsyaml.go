package cloud

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/portpool/portpool/internal/textfile"
)

// gophercloud's reader of these files panics on an entry without "auth", and
// drops endpoint overrides, per-region values and default_domain.

// cloudsFile is clouds.yaml, secure.yaml or clouds-public.yaml. Entries stay
// undecoded, so that an oddity in one cloud does not affect the others.
type cloudsFile struct {
	Clouds   values `yaml:"clouds"`
	Profiles values `yaml:"public-clouds"`
	path     string
}

// cloudFiles is clouds.yaml with the secure.yaml that completes it.
type cloudFiles struct{ main, secure cloudsFile }

func (s *source) readClouds() (files cloudFiles, err error) {
	if files.main, err = readCloudsFile(cmp.Or(s.cloudsPath, findFile("clouds", s.dirs))); err != nil {
		return files, err
	}
	files.secure, err = readCloudsFile(cmp.Or(s.securePath, s.findCompanion("secure")))
	return files, err
}

func (f cloudFiles) names() []string {
	all := values{}
	maps.Copy(all, f.main.Clouds)
	maps.Copy(all, f.secure.Clouds)
	return slices.Sorted(maps.Keys(all))
}

func (f cloudFiles) entry(name string) (entry, error) {
	main, err := f.main.decode(f.main.Clouds[name])
	if err != nil {
		return entry{}, err
	}
	secure, err := f.secure.decode(f.secure.Clouds[name])
	return merge(main, secure), err
}

// readProfile returns the defaults that an entry asks for. The Python client has
// some vendors' profiles built in, and can download others. They supply auth_url
// and the regions, so an entry that has both does without.
func (s *source) readProfile(e entry, region string) (entry, error) {
	text := func(key string) string { value, _ := e.value(key); return value }
	name, err := e.value("profile")
	if name = cmp.Or(name, text("cloud")); name == "" || err != nil {
		return entry{}, err
	}
	file, err := readCloudsFile(s.findCompanion("clouds-public"))
	if err != nil {
		return entry{}, err
	}
	node, found := file.Profiles[name]
	if !found && (text("auth_url") == "" || cmp.Or(region, text("region_name")) == "" && len(e.Regions) == 0) {
		return entry{}, fmt.Errorf("profile %q is in no clouds-public.yaml; add it there, or set auth_url and region_name", name)
	}
	return file.decode(node)
}

// Neither shows in an editor. YAML takes a no-break space for a letter, so one in the
// indentation or after a key silently changes what the line says.
var (
	noBreakSpace = regexp.MustCompile(`(?m)^ *([\w-]+: *|- *)?\x{a0}`)
	tabIndent    = regexp.MustCompile(`(?m)^ *\t`)
)

// lineOf returns the number of the first line that matches, or 0.
func lineOf(pattern *regexp.Regexp, text string) int {
	match := pattern.FindStringIndex(text)
	if match == nil {
		return 0
	}
	return 1 + strings.Count(text[:match[0]], "\n")
}

// readCloudsFile takes an empty path for an empty file.
func readCloudsFile(path string) (cloudsFile, error) {
	file := cloudsFile{path: path}
	if path == "" {
		return file, nil
	}
	text, err := textfile.Load(path)
	if err != nil {
		return file, err
	}
	if line := lineOf(noBreakSpace, text); line > 0 {
		return file, fmt.Errorf("%s: line %d has a no-break space, as text from a web page often does; type a plain one", path, line)
	}
	err = yaml.Unmarshal([]byte(text), &file)
	switch line := lineOf(tabIndent, text); {
	case err == nil:
		return file, nil
	case line > 0 && strings.Contains(err.Error(), fmt.Sprintf("line %d:", line)):
		return file, fmt.Errorf("%s: line %d is indented with a tab, and YAML takes only spaces", path, line)
	case strings.Contains(err.Error(), "unknown anchor"):
		// The library quotes the anchor's name, which may be a password.
		return file, fmt.Errorf("%s: a value that starts with * refers to no anchor; put it in quotes", path)
	default:
		return file, fmt.Errorf("%s: %w", path, err)
	}
}

func (f cloudsFile) decode(node yaml.Node) (entry, error) {
	var e entry
	if err := node.Decode(&e); err != nil {
		return e, fmt.Errorf("%s: %w", f.path, err)
	}
	return merge(e), nil
}

func searchDirs() []string {
	dirs := []string{absolute(".")}
	if config := os.Getenv("XDG_CONFIG_HOME"); config != "" {
		dirs = append(dirs, filepath.Join(config, "openstack"))
	}
	if home, err := os.UserHomeDir(); err == nil {
		dirs = append(dirs, filepath.Join(home, ".config", "openstack"))
	}
	for _, site := range filepath.SplitList(cmp.Or(os.Getenv("XDG_CONFIG_DIRS"), "/etc/xdg")) {
		dirs = append(dirs, filepath.Join(site, "openstack"))
	}
	return append(dirs, "/etc/openstack")
}

// findCompanion looks first beside a clouds.yaml that was named by its path.
func (s *source) findCompanion(base string) string {
	if s.cloudsPath == "" {
		return findFile(base, s.dirs)
	}
	return findFile(base, append([]string{filepath.Dir(s.cloudsPath)}, s.dirs...))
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

func absolute(path string) string {
	if full, err := filepath.Abs(path); err == nil && path != "" {
		return full
	}
	return path
}
