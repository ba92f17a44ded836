// Poolctl inspects and steers a running pool through its admin socket.
// docs/poolctl.md is its manual.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	_ "golang.org/x/crypto/x509roots/fallback" // the image has no CA certificates of its own

	"github.com/portpool/portpool/pool/pooladmin"
	"github.com/portpool/portpool/version"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	status := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	os.Exit(status)
}

// tool is what all commands share.
type tool struct {
	stdout, stderr io.Writer
	socket         string
	timeout        timeout
	json           bool
	client         *pooladmin.Client
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	t := &tool{stdout: stdout, stderr: stderr, timeout: timeout(3 * time.Minute)}
	root := &cobra.Command{
		Use:           "poolctl",
		Short:         "Inspect and steer a running pool of Neutron ports",
		Version:       version.String(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	flags := root.PersistentFlags()
	flags.StringVar(&t.socket, "socket", cmp.Or(os.Getenv("PORTPOOL_SOCKET"), pooladmin.DefaultSocket),
		"the pool's admin socket; also $PORTPOOL_SOCKET")
	flags.VarP(&t.timeout, "timeout", "t", "how long to wait, in seconds or as in 5m")
	flags.BoolVar(&t.json, "json", false, "print JSON instead of tables")
	root.AddCommand(t.listCommand(), t.showCommand(), t.whyCommand(), t.createCommand(), t.freeCommand(), t.reconcileCommand())
	root.AddCommand(t.doctorCommand())
	root.AddCommand(t.statusCommand(), t.confirmLossCommand())
	root.SetArgs(repeatListFlags(args))
	root.SetOut(stdout)
	root.SetErr(stderr)
	if err := root.ExecuteContext(ctx); err != nil {
		fmt.Fprintln(stderr, "poolctl:", err)
		if exit, ok := errors.AsType[exitError](err); ok {
			return exit.status
		}
		return 1
	}
	return 0
}

// action gives a command its client and deadline, and explains the failures that all share.
func (t *tool) action(do func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		ctx, cancel := context.WithTimeout(cmd.Context(), time.Duration(t.timeout))
		defer cancel()
		t.client = pooladmin.NewClient(t.socket)
		err := do(ctx, args)
		if errors.Is(err, context.DeadlineExceeded) {
			return fmt.Errorf("not done after %s; raise --timeout, or see what \"poolctl list\" reports", &t.timeout)
		}
		if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
			return fmt.Errorf("%w; is the controller running, and is --socket right?", err)
		}
		return err
	}
}

// timeout is a duration that also takes Kuryr's form, a bare number of seconds.
type timeout time.Duration

func (t *timeout) String() string { return time.Duration(*t).String() }
func (t *timeout) Type() string   { return "duration" }

func (t *timeout) Set(text string) error {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	d, err := time.ParseDuration(text)
	if err != nil || d <= 0 {
		return errors.New("want a positive number of seconds, or a duration such as 5m")
	}
	*t = timeout(d)
	return nil
}
