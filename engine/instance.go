package engine

import (
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"github.com/vkattn/vkattn/engine/internal/vk"
)

const (
	validationLayer        = "VK_LAYER_KHRONOS_validation"
	portabilityEnumeration = "VK_KHR_portability_enumeration"

	// firstMatrixLayer is the first validation layer that knows VK_KHR_cooperative_matrix.
	firstMatrixLayer = vk.Version13 | 255
)

// system is how the engine reaches Vulkan. Tests replace its parts.
type system struct {
	loaders []string
	invoke  vk.Invoker
}

func nativeSystem() system { return system{vk.LoaderNames(runtime.GOOS), vk.Native} }

// table loads Vulkan through getProcAddr or, if that is 0, through the system's loader.
func (s system) table(getProcAddr uintptr) (*vk.Table, error) {
	if strconv.IntSize != 64 {
		return nil, fmt.Errorf("%w: %s is not a 64-bit architecture", ErrUnsupported, runtime.GOARCH)
	}
	if getProcAddr == 0 {
		var err error
		if getProcAddr, err = vk.Load(s.loaders); err != nil {
			return nil, fmt.Errorf("%w: %s; %w", ErrNoLoader, loaderAdvice(runtime.GOOS), err)
		}
	}
	return vk.NewTable(getProcAddr, s.invoke), nil
}

// instance is a VkInstance, ours or the host's.
type instance struct {
	vk        *vk.Table
	handle    vk.Handle
	version   uint32 // the API version that it was created for
	borrowed  bool
	layer     uint32 // version of the validation layer; 0 without it
	messenger vk.Handle
	log       vk.Log
}

func newInstance(s system, o Options) (*instance, error) {
	table, err := s.table(0)
	if err != nil {
		return nil, err
	}
	in := &instance{vk: table}
	if !table.Has(vk.EnumerateInstanceVersion) {
		return nil, fmt.Errorf("%w: the loader has Vulkan 1.0 and 1.1 is needed; %s", ErrNoLoader, loaderAdvice(runtime.GOOS))
	}
	if r := table.Call(vk.EnumerateInstanceVersion, uintptr(unsafe.Pointer(&in.version))); r < 0 {
		return nil, resultError(vk.EnumerateInstanceVersion, r)
	}
	in.version = min(in.version, vk.Version13)
	if o.Baseline {
		in.version = vk.Version11
	}
	if o.Validate {
		if err := in.findLayer(); err != nil {
			return nil, err
		}
	}
	if err := in.create(); err != nil {
		return nil, err
	}
	return in, nil
}

func (in *instance) findLayer() error {
	layers, r := vk.Enumerate(vk.LayerProperties{}, func(n *uint32, p *vk.LayerProperties) vk.Result {
		return in.vk.Call(vk.EnumerateInstanceLayerProperties, uintptr(unsafe.Pointer(n)), uintptr(unsafe.Pointer(p)))
	})
	if r < 0 {
		return resultError(vk.EnumerateInstanceLayerProperties, r)
	}
	for i := range layers {
		if vk.String(layers[i].LayerName[:]) == validationLayer {
			in.layer = layers[i].SpecVersion
			return nil
		}
	}
	return fmt.Errorf("%w: Validate needs %s; install vulkan-validationlayers or the Vulkan SDK", ErrUnsupported, validationLayer)
}

// extensions lists those of the instance or of a physical device, as the command decides.
func (in *instance) extensions(c vk.Command, physical vk.Handle) ([]string, error) {
	list, r := vk.Enumerate(vk.ExtensionProperties{}, func(n *uint32, p *vk.ExtensionProperties) vk.Result {
		if c == vk.EnumerateInstanceExtensionProperties {
			return in.vk.Call(c, 0, uintptr(unsafe.Pointer(n)), uintptr(unsafe.Pointer(p)))
		}
		return in.vk.Call(c, physical, 0, uintptr(unsafe.Pointer(n)), uintptr(unsafe.Pointer(p)))
	})
	names := make([]string, len(list))
	for i := range list {
		names[i] = vk.String(list[i].ExtensionName[:])
	}
	return names, resultError(c, r)
}

func (in *instance) create() error {
	available, err := in.extensions(vk.EnumerateInstanceExtensionProperties, 0)
	if err != nil {
		return err
	}
	info := vk.InstanceCreateInfo{
		SType: vk.StructureTypeInstanceCreateInfo,
		PApplicationInfo: &vk.ApplicationInfo{
			SType: vk.StructureTypeApplicationInfo, PEngineName: vk.CString("vkattn"), ApiVersion: in.version,
		},
	}
	var extensions []string
	if slices.Contains(available, portabilityEnumeration) { // MoltenVK is hidden without it
		extensions = append(extensions, portabilityEnumeration)
		info.Flags = vk.InstanceCreateEnumeratePortabilityBitKHR
	}
	if in.layer != 0 {
		extensions = append(extensions, "VK_EXT_debug_utils", "VK_EXT_validation_features")
		info.EnabledLayerCount, info.PpEnabledLayerNames = 1, vk.CStrings([]string{validationLayer})
		checks := uint32(vk.ValidationFeatureEnableSynchronizationValidationEXT)
		vk.Chain(&info.PNext, &vk.ValidationFeaturesEXT{EnabledValidationFeatureCount: 1, PEnabledValidationFeatures: &checks},
			vk.StructureTypeValidationFeaturesEXT)
	}
	info.EnabledExtensionCount, info.PpEnabledExtensionNames = uint32(len(extensions)), vk.CStrings(extensions)

	r := in.vk.Call(vk.CreateInstance, uintptr(unsafe.Pointer(&info)), 0, uintptr(unsafe.Pointer(&in.handle)))
	if r == vk.ErrorIncompatibleDriver {
		return errNoDriver()
	}
	if r < 0 {
		return resultError(vk.CreateInstance, r)
	}
	in.vk.LoadInstance(in.handle)
	if in.layer == 0 {
		return nil
	}
	var messenger vk.Handle
	if r := in.vk.Call(vk.CreateDebugUtilsMessengerEXT, in.handle,
		uintptr(unsafe.Pointer(in.log.Messenger())), 0, uintptr(unsafe.Pointer(&messenger))); r < 0 {
		in.close()
		return resultError(vk.CreateDebugUtilsMessengerEXT, r)
	}
	in.messenger = messenger
	return nil
}

func errNoDriver() error {
	return fmt.Errorf("%w: the loader found no driver; %s", ErrNoDevice, driverAdvice(runtime.GOOS))
}

func (in *instance) close() {
	if in.borrowed {
		return
	}
	if in.messenger != 0 {
		in.vk.Call(vk.DestroyDebugUtilsMessengerEXT, in.handle, in.messenger, 0)
	}
	in.vk.Call(vk.DestroyInstance, in.handle, 0)
}

func (in *instance) validation() error {
	if messages := in.log.Drain(); len(messages) > 0 {
		return fmt.Errorf("%w:\n%s", ErrValidation, strings.Join(messages, "\n"))
	}
	return nil
}

// adapters returns at least one physical device, or an error.
func (in *instance) adapters() ([]*adapter, error) {
	handles, r := vk.Enumerate(0, func(n *uint32, p *vk.Handle) vk.Result {
		return in.vk.Call(vk.EnumeratePhysicalDevices, in.handle, uintptr(unsafe.Pointer(n)), uintptr(unsafe.Pointer(p)))
	})
	if r == vk.ErrorInitializationFailed || r >= 0 && len(handles) == 0 {
		return nil, errNoDriver()
	}
	if r < 0 {
		return nil, resultError(vk.EnumeratePhysicalDevices, r)
	}
	list := make([]*adapter, len(handles))
	for i, h := range handles {
		var err error
		if list[i], err = in.adapter(h, i); err != nil {
			return nil, err
		}
	}
	return list, nil
}

// Devices lists the system's Vulkan devices with the features that [Open] would enable.
func Devices() ([]Info, error) { return nativeSystem().devices() }

func (s system) devices() ([]Info, error) {
	in, err := newInstance(s, Options{})
	if err != nil {
		return nil, err
	}
	defer in.close()
	adapters, err := in.adapters()
	if err != nil {
		return nil, err
	}
	list := make([]Info, len(adapters))
	for i, a := range adapters {
		list[i] = a.info(a.supported)
	}
	return list, nil
}

// choose picks the best usable device among those that want selects: all if it is empty,
// else the one at that index, else those with it in their name.
func choose(adapters []*adapter, want string) (*adapter, error) {
	var matches []*adapter
	if i, err := strconv.Atoi(want); err == nil && i >= 0 && i < len(adapters) {
		matches = adapters[i : i+1]
	} else if err != nil || len(want) > 2 { // "4090" is a name, "7" is not
		for _, a := range adapters {
			if strings.Contains(strings.ToLower(a.name), strings.ToLower(want)) {
				matches = append(matches, a)
			}
		}
	}
	if len(matches) == 0 {
		names := make([]string, len(adapters))
		for i, a := range adapters {
			names[i] = fmt.Sprintf("%d: %s", i, a.name)
		}
		return nil, fmt.Errorf("%w: none matches %q; the devices are %s", ErrNoDevice, want, strings.Join(names, ", "))
	}
	slices.SortStableFunc(matches, func(a, b *adapter) int { return int(a.kind()) - int(b.kind()) })
	for _, a := range matches {
		if a.usable() == nil {
			return a, nil
		}
	}
	return nil, matches[0].usable()
}
