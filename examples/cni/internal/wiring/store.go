package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/containernetworking/cni/pkg/types"
)

const draftPrefix = "draft-"

// attachmentID is how a runtime names one ADD: a container id and an interface name.
type attachmentID = types.GCAttachment

// attachment is what one ADD has plugged, or was about to.
type attachment struct {
	ID    attachmentID `json:"id"`
	Netns string       `json:"netns"`
	Ports []port       `json:"ports"`
}

// store keeps a file for each attachment of one network, so that DEL, CHECK and
// GC need neither the controller nor Kubernetes. It must outlive a reboot, as
// the switch's database does.
type store struct{ dir string }

func (c *config) store() store { return store{dir: filepath.Join(c.StateDir, c.Name)} }

// path needs no escaping: the CNI library allows no slash or colon in either part.
func (s store) path(id attachmentID) string {
	return filepath.Join(s.dir, id.ContainerID+":"+id.IfName+".json")
}

// create is atomic, and is [fs.ErrExist] for an attachment that is there already.
func (s store) create(a attachment) error {
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	draft, err := os.CreateTemp(s.dir, draftPrefix)
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	if err := errors.Join(json.NewEncoder(draft).Encode(a), draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return os.Link(draft.Name(), s.path(a.ID))
}

// get is [fs.ErrNotExist] for an unknown attachment.
func (s store) get(id attachmentID) (attachment, error) { return readAttachment(s.path(id)) }

func readAttachment(path string) (a attachment, err error) {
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

// list returns the attachments that it can read, also with an error.
func (s store) list() ([]attachment, error) {
	entries, err := os.ReadDir(s.dir)
	problems := []error{ignoreMissing(err)}
	var all []attachment
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), ".json") {
			continue
		}
		a, err := readAttachment(filepath.Join(s.dir, entry.Name()))
		if err == nil {
			all = append(all, a)
		}
		problems = append(problems, ignoreMissing(err))
	}
	return all, errors.Join(problems...)
}

func (s store) remove(id attachmentID) error { return ignoreMissing(os.Remove(s.path(id))) }

// removeStaleDrafts clears up after a create that was killed. No create takes a minute.
func (s store) removeStaleDrafts() {
	entries, _ := os.ReadDir(s.dir)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), draftPrefix) || strings.HasSuffix(entry.Name(), ".json") {
			continue
		}
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > time.Minute {
			_ = os.Remove(filepath.Join(s.dir, entry.Name()))
		}
	}
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
