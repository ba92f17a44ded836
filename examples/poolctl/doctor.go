package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/portpool/portpool/drivers/cloud"
	"github.com/portpool/portpool/drivers/doctor"
)

// exitError is a failure with an exit status other than 1.
type exitError struct {
	status  int
	message string
}

func (e exitError) Error() string { return e.message }

func (t *tool) doctorCommand() *cobra.Command {
	var (
		o       = doctor.Options{GroupQuota: true}
		osCloud string
	)
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Try what the drivers need of a cloud, on one throwaway port",
		Long: "Try what the drivers need on one throwaway port, delete it, and say what works and what\n" +
			"is missing. It talks to Neutron, and needs no running pool.\n\n" +
			"Exit status: 0 if a driver works, 2 if none does, 3 if none works safely, and 1 if it\n" +
			"could not find out.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if o.Spec.NetworkID == "" && len(o.Spec.SubnetIDs) == 0 {
				return errors.New("name the pods' network with --network or --subnet")
			}
			ctx, cancel := context.WithTimeout(cmd.Context(), time.Duration(t.timeout))
			defer cancel()
			return t.doctor(ctx, osCloud, o)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&osCloud, "os-cloud", "", "the entry of clouds.yaml; the default is $OS_CLOUD, or else the variables of an openrc")
	flags.StringVar(&o.Spec.NetworkID, "network", "", "the id of the pods' network")
	flags.StringSliceVar(&o.Spec.SubnetIDs, "subnet", nil, "the ids of the pods' subnets")
	flags.StringVarP(&o.Spec.ProjectID, "project-id", "p", "", "the ports' project; the default is the network's")
	flags.StringSliceVar(&o.Spec.SecurityGroupIDs, "sg", nil, "the ports' security group ids; the default is the project's default group")
	flags.StringVar(&o.Spec.Host, "host", "", "a node to try too: its name, or the address of a VM's port")
	flags.StringSliceVar(&o.Drivers, "driver", nil, "judge only these of "+strings.Join(doctor.Drivers(), ", "))
	return cmd
}

func (t *tool) doctor(ctx context.Context, osCloud string, o doctor.Options) error {
	client, err := cloud.Connect(ctx, osCloud)
	if err != nil {
		return fmt.Errorf("connect to OpenStack: %w", err)
	}
	report, err := doctor.Examine(ctx, client, o)
	if err != nil {
		return err
	}
	if err := t.print(report, func(out *table) { out.examination(report) }); err != nil {
		return err
	}
	switch report.Best() {
	case doctor.Failed:
		return exitError{2, "no pod would get a port"}
	case doctor.Unsafe:
		return exitError{3, "pods would get ports, but see what is marked unsafe"}
	default:
		return nil
	}
}

var verdicts = map[doctor.Status]string{
	doctor.OK:      "works",
	doctor.Limited: "works, without the features marked limited",
	doctor.Slow:    "works, but slowly",
	doctor.Unsafe:  "works, but not safely",
	doctor.Failed:  "does not work",
}

func (t *table) examination(report doctor.Report) {
	t.row("CHECK", "RESULT", "DETAIL")
	for _, f := range report.Findings {
		detail := f.Detail
		if len(f.Drivers) < len(report.Drivers) {
			detail = fmt.Sprintf("[%s] %s", strings.Join(f.Drivers, ", "), detail)
		}
		t.row(f.Check, f.Status, detail)
		if f.Cause != "" && f.Status != doctor.Limited {
			t.row(" ", " ", "Cause: "+f.Cause)
		}
	}
	t.section("DRIVER", "VERDICT")
	for _, driver := range doctor.Drivers() {
		if status, judged := report.Drivers[driver]; judged {
			t.row(driver, verdicts[status])
		}
	}
}
