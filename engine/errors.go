package engine

import (
	"errors"
	"fmt"

	"github.com/vkattn/vkattn/engine/internal/vk"
)

// Errors to match with [errors.Is]. The packages that use a device wrap them too.
var (
	// ErrInvalid is a bad argument: a shape, a type, a range or a name.
	ErrInvalid = errors.New("vkattn: invalid argument")
	// ErrLimit is a request beyond one of the device's [Limits], or one of the library's own.
	ErrLimit = errors.New("vkattn: over a device limit")
	// ErrClosed is the use of something after its Close.
	ErrClosed = errors.New("vkattn: use after Close")
	// ErrWrongDevice is the use of a tensor or a pipeline with a device that did not make it.
	ErrWrongDevice = errors.New("vkattn: wrong device")
	// ErrNoLoader means the system has no Vulkan loader library.
	ErrNoLoader = errors.New("vkattn: no Vulkan loader")
	// ErrNoDevice means there is no driver, or no device of the name asked for.
	ErrNoDevice = errors.New("vkattn: no Vulkan device")
	// ErrOutOfMemory means the driver is out of device or host memory. Free some and retry.
	ErrOutOfMemory = errors.New("vkattn: out of memory")
	// ErrDeviceLost is permanent, and the contents of all tensors are gone.
	// Close the device and open another.
	ErrDeviceLost = errors.New("vkattn: device lost")
	// ErrValidation carries messages of the validation layer.
	ErrValidation = errors.New("vkattn: Vulkan validation failed")
	// ErrUnsupported is a feature that the device lacks or has not enabled.
	ErrUnsupported = errors.New("vkattn: unsupported")
	// ErrStale means a recording no longer fits its inputs. Record again.
	ErrStale = errors.New("vkattn: stale recording")
	// ErrDriver is a failure of the driver that no other error describes.
	ErrDriver = errors.New("vkattn: driver failure")
)

var errDeviceClosed = fmt.Errorf("%w: the device is closed", ErrClosed)

// resultError is the one place where Vulkan's results become errors.
func resultError(c vk.Command, r vk.Result) error {
	if r >= 0 {
		return nil
	}
	kind := ErrDriver
	switch r {
	case vk.ErrorOutOfHostMemory, vk.ErrorOutOfDeviceMemory, vk.ErrorOutOfPoolMemory,
		vk.ErrorFragmentedPool, vk.ErrorMemoryMapFailed, vk.ErrorTooManyObjects:
		kind = ErrOutOfMemory
	case vk.ErrorDeviceLost:
		kind = ErrDeviceLost
	case vk.ErrorLayerNotPresent, vk.ErrorExtensionNotPresent, vk.ErrorFeatureNotPresent:
		kind = ErrUnsupported
	case vk.ErrorValidationFailedEXT:
		kind = ErrValidation
	default:
	}
	return fmt.Errorf("%w: %v returned %v", kind, c, r)
}

func loaderAdvice(goos string) string {
	switch goos {
	case "windows":
		return "install the graphics driver from your GPU's maker, which includes vulkan-1.dll"
	case "darwin":
		return "install the Vulkan SDK, or run `brew install vulkan-loader molten-vk`"
	default:
		return "install libvulkan1 (Debian, Ubuntu), vulkan-loader (Fedora) or vulkan-icd-loader (Arch)"
	}
}

func driverAdvice(goos string) string {
	const override = ", and check VK_ICD_FILENAMES and VK_DRIVER_FILES if they are set"
	switch goos {
	case "windows":
		return "install or update the graphics driver from your GPU's maker" + override
	case "darwin":
		return "install MoltenVK (`brew install molten-vk`)" + override
	default:
		return "install your GPU's Vulkan driver, or mesa-vulkan-drivers, which also runs on the CPU" + override
	}
}
