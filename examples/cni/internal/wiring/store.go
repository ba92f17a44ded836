package wiring

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/containernetworking/cni/pkg/types"
)

const draftPrefix = "draft-"

// AttachmentID is how a runtime names one ADD: a container id and an interface name.
type AttachmentID = types.GCAttachment

// Attachment is what one ADD has plugged, or was about to.
type Attachment struct {
	ID    AttachmentID `json:"id"`
	Netns string       `json:"netns"`
	Ports []Port       `json:"ports"`
}

// PortFor finds the port that has an interface name, or is reserved for it.
func (a Attachment) PortFor(name string) (Port, bool) {
	for _, port := range a.Ports {
		if port.Claimed().Name == name {
			return port, true
		}
	}
	return Port{}, false
}

// Store keeps a file for each attachment of one network, so that DEL, CHECK and
// GC need neither the controller nor Kubernetes. It must outlive a reboot, as
// the switch's database does.
type Store struct{ Dir string }

// path needs no escaping: the CNI library allows no slash or colon in either part.
func (s Store) path(id AttachmentID) string {
	return filepath.Join(s.Dir, id.ContainerID+":"+id.IfName+".json")
}

// Create is atomic, and is [fs.ErrExist] for an attachment that is there already.
func (s Store) Create(a Attachment) error {
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return err
	}
	draft, err := os.CreateTemp(s.Dir, draftPrefix)
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	if err := errors.Join(json.NewEncoder(draft).Encode(a), draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return os.Link(draft.Name(), s.path(a.ID))
}

// Get is [fs.ErrNotExist] for an unknown attachment.
func (s Store) Get(id AttachmentID) (Attachment, error) { return readAttachment(s.path(id)) }

// Sibling finds an attachment of the same container under another interface name, in any network's store.
func (s Store) Sibling(id AttachmentID) (Attachment, bool) {
	parent := filepath.Dir(s.Dir)
	files, _ := fs.Glob(os.DirFS(parent), "*/"+id.ContainerID+":*.json")
	for _, file := range files {
		if a, err := readAttachment(filepath.Join(parent, file)); err == nil && a.ID.IfName != id.IfName {
			return a, true
		}
	}
	return Attachment{}, false
}

func readAttachment(path string) (a Attachment, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return a, err
	}
	if err := json.Unmarshal(data, &a); err != nil {
		return a, fmt.Errorf("%s: %w", path, err)
	}
	if len(a.Ports) == 0 {
		return a, fmt.Errorf("%s has no ports", path)
	}
	return a, nil
}

// List returns the attachments that it can read, also with an error.
func (s Store) List() ([]Attachment, error) {
	entries, err := os.ReadDir(s.Dir)
	problems := []error{IgnoreMissing(err)}
	var all []Attachment
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), ".json") {
			continue
		}
		a, err := readAttachment(filepath.Join(s.Dir, entry.Name()))
		if err == nil {
			all = append(all, a)
		}
		problems = append(problems, IgnoreMissing(err))
	}
	return all, errors.Join(problems...)
}

// WhileLocked keeps the agent and the plugin from changing one sandbox at once.
// It is [fs.ErrNotExist] for an attachment that is gone.
func (s Store) WhileLocked(id AttachmentID, do func() error) error {
	lock, err := s.lock(id)
	if err != nil {
		return err
	}
	defer lock.Close()
	if _, err := os.Stat(s.path(id)); err != nil {
		return err
	}
	return do()
}

// lock lasts until the file is closed.
func (s Store) lock(id AttachmentID) (*os.File, error) {
	file, err := os.Open(s.path(id))
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func (s Store) remove(id AttachmentID) error { return IgnoreMissing(os.Remove(s.path(id))) }

// removeStaleDrafts clears up after a create that was killed. No create takes a minute.
func (s Store) removeStaleDrafts() {
	entries, _ := os.ReadDir(s.Dir)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), draftPrefix) || strings.HasSuffix(entry.Name(), ".json") {
			continue
		}
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > time.Minute {
			_ = os.Remove(filepath.Join(s.Dir, entry.Name()))
		}
	}
}

// IgnoreMissing turns [fs.ErrNotExist] into nil.
func IgnoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
