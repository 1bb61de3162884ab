package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"strings"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
)

type deviceReport struct {
	Index           int         `json:"index"`
	Name            string      `json:"name"`
	Kind            engine.Kind `json:"kind"`
	Chosen          bool        `json:"chosen"` // the other commands would run on it
	ID              string      `json:"id"`
	Driver          string      `json:"driver"`
	Vulkan          string      `json:"vulkan"`
	Memory          int64       `json:"memory_bytes"`
	BindingBytes    int64       `json:"binding_bytes"`
	SharedBytes     int         `json:"shared_bytes"`
	SubgroupSize    int         `json:"subgroup_size"`
	MinSubgroupSize int         `json:"min_subgroup_size"`
	MaxSubgroupSize int         `json:"max_subgroup_size"`
	Paths           []string    `json:"paths"` // the default first
}

func newDeviceReport(info engine.Info, chosen bool) deviceReport {
	v, f := info.APIVersion, info.Features
	r := deviceReport{
		Index: info.Index, Name: info.Name, Kind: info.Kind, Chosen: chosen, ID: fmt.Sprintf("%04x:%04x", info.VendorID, info.DeviceID),
		Driver: info.Driver, Vulkan: fmt.Sprintf("%d.%d.%d", v>>22&0x7f, v>>12&0x3ff, v&0xfff),
		Memory: info.Memory, BindingBytes: info.Limits.BindingBytes, SharedBytes: info.Limits.SharedBytes,
		SubgroupSize: f.SubgroupSize, MinSubgroupSize: f.MinSubgroupSize, MaxSubgroupSize: f.MaxSubgroupSize,
	}
	for _, path := range attention.Paths(info) {
		r.Paths = append(r.Paths, path.Name)
	}
	return r
}

func (r deviceReport) write(w io.Writer) {
	fmt.Fprintf(w, "%d: %s", r.Index, r.Name)
	if r.Chosen {
		fmt.Fprint(w, " [chosen]")
	}
	fmt.Fprintf(w, "\n   kind\t%v, %s\n   driver\t%s; Vulkan %s\n", r.Kind, r.ID, r.Driver, r.Vulkan)
	fmt.Fprintf(w, "   memory\t%.1f GiB; %d MiB in a binding; %d KiB shared\n", float64(r.Memory)/(1<<30), r.BindingBytes>>20, r.SharedBytes>>10)
	fmt.Fprintf(w, "   subgroups\t%d lanes", r.SubgroupSize)
	if r.MinSubgroupSize != r.MaxSubgroupSize {
		fmt.Fprintf(w, ", or from %d to %d", r.MinSubgroupSize, r.MaxSubgroupSize)
	}
	fmt.Fprintf(w, "\n   kernel path\t%s\n   other paths\t%s\n", r.Paths[0], strings.Join(r.Paths[1:], "; "))
}

func setupDevices(*flag.FlagSet) action { return listDevices }

// listDevices also opens the chosen device, so that success means the other commands can run.
func listDevices(_ context.Context, inv *invocation) error {
	infos, err := engine.Devices()
	if err != nil {
		return err
	}
	dev, openErr := inv.openDevice()
	var reports []deviceReport
	for _, info := range infos {
		if chosen := openErr == nil && info.Index == dev.Info().Index; chosen || inv.device == "" {
			reports = append(reports, newDeviceReport(info, chosen))
		}
	}
	if len(reports) == 0 {
		return openErr
	}
	if err := inv.print(reports, func(w io.Writer) {
		for _, r := range reports {
			r.write(w)
		}
	}); err != nil {
		return err
	}
	return openErr
}
