package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
)

// A device is what the kit reads of `vkattn devices`.
type device struct {
	Name   string   `json:"name"`
	Kind   string   `json:"kind"`
	Driver string   `json:"driver"`
	Memory int64    `json:"memory_bytes"`
	Paths  []string `json:"paths"`
	Chosen bool     `json:"chosen"`
}

func (d device) isCPU() bool { return d.Kind == "cpu" }

// A route is one way in which a program may reach a driver.
type route struct {
	name string
	env  []string
}

// routes returns them in the order of how little they change.
func (k *kit) routes() ([]route, error) {
	// The last two are where containers mount NVIDIA's driver.
	folders := []string{k.path("lib"), os.Getenv("LD_LIBRARY_PATH"), "/usr/local/nvidia/lib64", "/usr/local/nvidia/lib"}
	folders = slices.DeleteFunc(folders, func(folder string) bool { return folder == "" })
	libraries := "LD_LIBRARY_PATH=" + strings.Join(folders, ":")
	routes := []route{{"the system's loader", nil}, {"the kit's loader", []string{libraries}}}
	if os.Getenv("VK_DRIVER_FILES")+os.Getenv("VK_ICD_FILENAMES") != "" {
		return routes, nil
	}

	vendor := k.path("egl.json")
	err := writeManifest(vendor, map[string]string{"library_path": "libEGL_nvidia.so.0"})
	for _, library := range []string{"libGLX_nvidia.so.0", "libEGL_nvidia.so.0"} {
		manifest := k.path(library + ".json")
		err = errors.Join(err, writeManifest(manifest, map[string]string{"library_path": library, "api_version": "1.3.0"}))
		routes = append(routes, route{
			"the kit's loader and its manifest for " + library,
			[]string{libraries, "VK_DRIVER_FILES=" + manifest, "__EGL_VENDOR_LIBRARY_FILENAMES=" + vendor},
		})
	}
	return routes, err
}

// writeManifest writes the form that Vulkan's loader and EGL's dispatcher share.
func writeManifest(path string, driver map[string]string) error {
	return writeJSON(path, map[string]any{"file_format_version": "1.0.0", "ICD": driver})
}

// findDriver takes the first route to a GPU or, for small sizes, to any device.
func (k *kit) findDriver(ctx context.Context) (string, error) {
	routes, err := k.routes()
	if err != nil {
		return "", err
	}
	var (
		best     *route
		found    device
		failures error
	)
	for _, r := range routes {
		fmt.Fprintf(k.log, "Trying %s\n", r.name)
		d, err := k.chosenDevice(ctx, r)
		if err == nil && d.isCPU() && !k.small {
			err = fmt.Errorf("%s is a CPU driver, which needs --small", d.Name)
		}
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("with %s: %w", r.name, err))
			continue
		}
		if best == nil || !d.isCPU() {
			best, found = &r, d
		}
		if !d.isCPU() {
			break
		}
	}
	if best == nil {
		return "", fmt.Errorf("no GPU was found\n%w", failures)
	}
	k.env, k.results.Device = append(k.env, best.env...), found
	return fmt.Sprintf("%s (%s, %.1f GiB), with %s, through %s. Kernel paths, the default first: %s.\n",
		found.Name, found.Kind, float64(found.Memory)/(1<<30), found.Driver, best.name, strings.Join(found.Paths, "; ")), nil
}

func (k *kit) chosenDevice(ctx context.Context, r route) (device, error) {
	env := slices.Concat(k.env, r.env, []string{"VK_LOADER_DEBUG=error"})
	output, err := k.execute(ctx, env, k.path("vkattn"), "devices", "--json")
	if err != nil {
		return device{}, err
	}
	var devices []device
	err = json.Unmarshal(output, &devices)
	i := slices.IndexFunc(devices, func(d device) bool { return d.Chosen })
	if err != nil || i < 0 {
		return device{}, fmt.Errorf("vkattn devices printed %q, want JSON with a chosen device", output)
	}
	return devices[i], nil
}
