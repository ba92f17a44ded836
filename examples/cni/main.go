// Portpool is a CNI plugin that plugs the Neutron ports which the example
// controller has recorded for a pod. docs/cni.md is its manual.
package main

import (
	"log"
	"os"
	"runtime"

	"github.com/containernetworking/cni/pkg/skel"

	"github.com/portpool/portpool/examples/cni/internal/agent"
	"github.com/portpool/portpool/examples/cni/internal/config"
	"github.com/portpool/portpool/examples/cni/internal/plugin"
	"github.com/portpool/portpool/version"
)

// about is shown when the plugin is run by hand, as with --help.
const about = `portpool is a CNI plugin that plugs the Neutron ports of portpool's example controller.

A container runtime runs it; its only flag is --version. "portpool agent", which the DaemonSet runs,
installs it. By hand, copy it to /opt/cni/bin and save this as /etc/cni/net.d/10-portpool.conflist:

  {"cniVersion": "1.0.0", "name": "pods",
   "plugins": [{"type": "portpool", "kubeconfig": "/etc/kubernetes/kubelet.conf"}]}

On a VM add "trunkInterface", the NIC of the trunk's parent port. docs/cni.md has all fields.
`

// The main thread must never be lent to code that enters a pod's namespace.
func init() { runtime.LockOSThread() }

func main() {
	if len(os.Args) == 2 && os.Args[1] == "--version" {
		version.Print(os.Stdout, "portpool")
		return
	}
	log.SetPrefix("portpool: ")
	log.SetFlags(0)
	if len(os.Args) > 1 && os.Args[1] == "agent" {
		if err := agent.Run(os.Args[2:]); err != nil {
			log.Fatal(err)
		}
		return
	}
	skel.PluginMainFuncs(plugin.Funcs, config.Versions, about)
}
