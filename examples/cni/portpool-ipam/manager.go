package main

import (
	"context"
	"errors"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"syscall"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/pool"
)

// lock blocks until no other run has the id, since two Managers would hand out
// the same ports. Closing the file, or the death of the process, unlocks it.
func lock(dir, id string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(dir, url.PathEscape(id)+".lock"), os.O_CREATE|os.O_RDWR, 0o600)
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
func withManager(ctx context.Context, client *gophercloud.ServiceClient, id string, call func(*pool.Manager) error) error {
	cfg := pool.DefaultConfig(id)
	cfg.Logger = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	pools, err := neutron.New(client, cfg, neutron.WithoutBinding())
	if err != nil {
		return err
	}
	// It outlasts ctx, so that a call which runs out of time can say what held it up.
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	stopped := make(chan error)
	go func() { stopped <- pools.Start(ctx) }()
	err = call(pools)
	stop()
	return errors.Join(err, <-stopped)
}
