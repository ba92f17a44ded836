// Command controller gives Kubernetes pods Neutron ports from a pool, as
// kuryr-controller did. docs/controller.md is its manual.
//
// To read it, start at run.go, which puts the parts together, and internal/pods.
package main

import (
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/go-logr/logr"
	"github.com/spf13/pflag"
	_ "golang.org/x/crypto/x509roots/fallback" // the image has no CA certificates of its own
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"
)

func main() {
	opts, err := parseOptions(os.Args[1:])
	if errors.Is(err, pflag.ErrHelp) {
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "controller:", err)
		os.Exit(2)
	}

	logs := slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: opts.logLevel})
	slog.SetDefault(slog.New(logs))
	log.SetLogger(logr.FromSlogHandler(logs))
	klog.SetSlogLogger(slog.Default())

	if err := run(signals.SetupSignalHandler(), opts); err != nil {
		slog.Error("controller failed", "err", err)
		os.Exit(1)
	}
}
