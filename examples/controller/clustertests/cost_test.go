//go:build live

package clustertests

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"
)

// cost is in seconds: on the clock, of all processors, and of Neutron's API workers among those.
type cost struct{ wall, cpu, neutronCPU float64 }

func measureCost(t testing.TB) (stop func() cost) {
	cpu, neutronCPU := cpuSoFar(t)
	start := time.Now()
	return func() cost {
		wall := time.Since(start).Seconds()
		cpuNow, neutronCPUNow := cpuSoFar(t)
		return cost{wall, cpuNow - cpu, neutronCPUNow - neutronCPU}
	}
}

func cpuSoFar(t testing.TB) (all, neutron float64) {
	pidFile, err := os.ReadFile(filepath.Join(os.Getenv("LAB_DIR"), "run", "neutron.pid"))
	require.NoError(t, err)
	var group int
	_, err = fmt.Sscan(string(pidFile), &group)
	require.NoError(t, err)

	proc, err := procfs.NewDefaultFS()
	require.NoError(t, err)
	processes, err := proc.AllProcs()
	require.NoError(t, err)
	for _, process := range processes {
		if stat, err := process.Stat(); err == nil && stat.PGRP == group { // else it may have just ended
			neutron += stat.CPUTime()
		}
	}
	machine, err := proc.Stat()
	require.NoError(t, err)
	busy := machine.CPUTotal
	return busy.User + busy.Nice + busy.System + busy.IRQ + busy.SoftIRQ, neutron
}

func reportCosts(b *testing.B, name string, costs []cost) {
	var wall, cpu, neutronCPU []float64
	for _, c := range costs {
		wall, cpu, neutronCPU = append(wall, c.wall), append(cpu, c.cpu), append(neutronCPU, c.neutronCPU)
	}
	b.ReportMetric(median(wall), name+"-s")
	b.ReportMetric(median(cpu), name+"-cpu-s")
	b.ReportMetric(median(neutronCPU), name+"-neutron-cpu-s")
}
