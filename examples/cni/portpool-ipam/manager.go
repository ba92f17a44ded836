package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/pool"
)

func lockPath(dir, id string) string { return filepath.Join(dir, url.PathEscape(id)+".lock") }

// lock blocks until no other run has the id, since two Managers would hand out
// the same ports. Closing the file, or the death of the process, unlocks it.
func lock(dir, id string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(lockPath(dir, id), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// withManager runs a Manager for the time of one call. It does not wait for a
// refill: whatever ports that makes have the pool's mark, and the next run finds them.
func withManager(ctx context.Context, client *gophercloud.ServiceClient, id string, quietSince time.Time, call func(*pool.Manager) error) error {
	cfg := pool.DefaultConfig(id)
	cfg.QuietSince = quietSince
	cfg.Logger = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	pools, err := neutron.New(client, cfg, neutron.WithoutBinding())
	if err != nil {
		return fmt.Errorf("%w: %w", errRefused, err)
	}
	// It outlasts ctx, so that a call which runs out of time can say what held it up.
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	stopped := make(chan error)
	go func() { stopped <- pools.Start(ctx) }()
	err = call(pools)
	stop()
	return errors.Join(err, <-stopped)
}

// killedNote is in the lock file during a run. The next run finds it only if this one was killed.
const killedNote = "running"

// noteRun runs work under the lock, and keeps in the lock file from when on no run's write
// can land. work is given that time for the earlier runs, or zero if it is not known.
func noteRun(lockFile *os.File, work func(quietSince time.Time) error) error {
	note, err := os.ReadFile(lockFile.Name())
	if err != nil {
		return err
	}
	lateWrites := pool.DefaultConfig("").CallTimeout
	quietSince, _ := time.Parse(time.RFC3339Nano, string(note))
	if string(note) == killedNote {
		quietSince = time.Now().Add(lateWrites)
	}
	if err := os.WriteFile(lockFile.Name(), []byte(killedNote), 0o600); err != nil {
		return err
	}
	err = work(quietSince)
	ended := time.Now()
	if err != nil {
		ended = ended.Add(lateWrites)
	}
	quietSince = slices.MaxFunc([]time.Time{quietSince, ended}, time.Time.Compare)
	return errors.Join(err, os.WriteFile(lockFile.Name(), []byte(quietSince.Format(time.RFC3339Nano)), 0o600))
}
