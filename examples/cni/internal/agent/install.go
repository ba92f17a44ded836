package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"slices"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/utils"
	"github.com/google/renameio/v2"

	"github.com/portpool/portpool/examples/cni/internal/config"
	"github.com/portpool/portpool/examples/cni/internal/wiring"
)

const (
	programName = "portpool"
	configName  = "10-portpool.conflist"
)

// installation is the plugin's files on a node.
type installation struct {
	nodeName, binDir, confDir string
	// list is the operator's configuration list, and config its first entry.
	list   *libcni.NetworkConfigList
	config *config.Config
	// programs are by their names on the node.
	programs map[string]io.Reader
}

// load refuses a configuration that the plugin would, so that a mistake never reaches the runtime.
func (i *installation) load(file string) error {
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	if i.list, err = libcni.NetworkConfFromBytes(bytes.TrimPrefix(text, []byte("\ufeff"))); err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	if err := utils.ValidateNetworkName(i.list.Name); err != nil {
		return fmt.Errorf("%s: name %q: %s", file, i.list.Name, err.Msg)
	}
	if supported := config.Versions.SupportedVersions(); !slices.Contains(supported, i.list.CNIVersion) {
		return fmt.Errorf("%s: cniVersion is %q, but must be one of %q", file, i.list.CNIVersion, supported)
	}
	if len(i.list.Plugins) == 0 || i.list.Plugins[0].Network.Type != programName {
		return fmt.Errorf("%s: the first plugin must have the type %q", file, programName)
	}
	if i.config, err = config.Parse(i.list.Plugins[0].Bytes); err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	i.config.Name = i.list.Name
	return nil
}

// openPrograms finds this program and, beside it, the reference plugins.
func (i *installation) openPrograms() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	program, err := os.Open(self)
	if err != nil {
		return err
	}
	i.programs = map[string]io.Reader{programName: program}
	for _, plugin := range referencePlugins {
		if program, err := os.Open(filepath.Join(filepath.Dir(self), plugin.name)); err == nil {
			i.programs[installedName(plugin.name)] = program
		} else if !i.declares(plugin.capability) {
			log.Printf("pods' %s will be ignored: %v", plugin.capability, err)
		}
	}
	return nil
}

func (i *installation) installPrograms() error {
	for name, program := range i.programs {
		content, err := io.ReadAll(program)
		if err != nil {
			return err
		}
		if err := replaceFile(filepath.Join(i.binDir, name), content, 0o755); err != nil {
			return err
		}
	}
	return nil
}

// remove refuses while a sandbox lives, since its DEL will need the plugin.
func (i *installation) remove(ctx context.Context) error {
	pods := i.config.Pods()
	attachments, _ := pods.Store.List() // a damaged file goes with its directory
	for _, a := range attachments {
		if wiring.NamespaceExists(a.Netns) {
			return fmt.Errorf("the container %s still has a port", a.ID.ContainerID)
		}
		if err := pods.Detach(ctx, a); err != nil {
			return err
		}
	}
	if err := gatewayOf(i.config).remove(ctx); err != nil {
		return err
	}
	err := errors.Join(
		removeFile(filepath.Join(i.confDir, configName)),
		removeFile(filepath.Join(i.binDir, programName)),
		os.RemoveAll(pods.Store.Dir),
	)
	for _, plugin := range referencePlugins {
		err = errors.Join(err, removeFile(filepath.Join(i.binDir, installedName(plugin.name))))
	}
	_ = os.Remove(i.config.StateDir) // unless another network's state is in it
	return err
}

// replaceFile is atomic, so the runtime never sees a part of a file, and a plugin
// that is running is not disturbed. It leaves a file alone that has the content already.
func replaceFile(path string, content []byte, mode fs.FileMode) error {
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, content) {
		return nil
	}
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o755); err != nil { //nolint:gosec // the usual mode of the runtime's directories
		return err
	}
	return renameio.WriteFile(path, content, mode, renameio.WithTempDir(dir), renameio.WithStaticPermissions(mode))
}

// removeFile also removes the drafts that a killed replaceFile has left.
func removeFile(path string) error {
	drafts, err := filepath.Glob(filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+"[0-9]*"))
	for _, file := range append(drafts, path) {
		err = errors.Join(err, wiring.IgnoreMissing(os.Remove(file)))
	}
	return err
}
