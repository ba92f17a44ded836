package kuryrconf

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

// Load reads a file or, like Kuryr's --config-dir, a directory: its *.conf files in
// the order of their names, each overriding the earlier ones. As in Kuryr, a variable
// such as OS_NEUTRON__PASSWORD overrides the files.
//
// id becomes [pool.Config.ID], which Kuryr has no option for. The error for a faulty
// file matches [pool.ErrInvalid] and names the section, option and value of every fault.
func Load(path, id string) (*Config, error) {
	paths, err := configFiles(path)
	if err != nil {
		return nil, err
	}
	all := sections{}
	for _, file := range paths {
		if err := all.readFile(file); err != nil {
			return nil, err
		}
	}
	all.readEnvironment()
	c, err := all.config(id)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return c, nil
}

// Parse is [Load] for text that is not in a file, such as a ConfigMap's. It
// ignores the environment.
func Parse(text io.Reader, id string) (*Config, error) {
	all := sections{}
	if err := all.read(text); err != nil {
		return nil, err
	}
	return all.config(id)
}

func configFiles(path string) ([]string, error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return []string{path}, err
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, err
	}
	var paths []string
	for _, entry := range entries {
		if name := entry.Name(); strings.HasSuffix(name, ".conf") && !strings.HasPrefix(name, ".") {
			paths = append(paths, filepath.Join(path, name))
		}
	}
	if len(paths) == 0 {
		return nil, invalid("the directory %s has no *.conf file", path)
	}
	return paths, nil
}

func (s sections) readFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := s.read(file); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func (s sections) readEnvironment() {
	for _, variable := range os.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		name, ours := strings.CutPrefix(name, "OS_")
		if section, option, ok := strings.Cut(strings.ToLower(name), "__"); ours && ok && value != "" {
			s.set(section, option, `"`+value+`"`) // the quotes keep it as it is
		}
	}
}

// refuseOtherFiles stops at settings that would be lost without a word.
func (r *reader) refuseOtherFiles() {
	for _, name := range []string{"config_dir", "config_file", "config_source"} {
		if o := r.option("default", name); o.value != "" {
			r.fault(o, "further sources are not followed; put the files in one directory, and load that")
		}
	}
	if r.sections["global"] != nil && r.sections["neutron"] == nil && r.sections["neutron_defaults"] == nil {
		r.fault(r.option("neutron", "auth_url"), "a file with a [Global] section is a cloud.conf, which cloud.LoadCloudConf reads")
	}
}
