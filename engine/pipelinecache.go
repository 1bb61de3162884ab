package engine

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"unsafe"

	"github.com/vkattn/vkattn/engine/internal/vk"
)

// maxCacheBytes bounds a cache file. A cache that outgrows it starts again.
const maxCacheBytes = 256 << 20

// pipelineCache is a VkPipelineCache and its file: a SHA-256 of the driver's identity and the
// data, then the data. Drivers may crash on damaged data, so none reaches them.
// A problem with the file is never an error: it only means compiling again.
type pipelineCache struct {
	handle   vk.Handle
	path     string // empty for none
	identity string
	stored   [sha256.Size]byte // the checksum of the file as it was read
}

func (c *pipelineCache) open(d *Device, dir string) (err error) {
	p := &d.adapter.properties
	c.identity = fmt.Sprintf("%04x-%04x-%08x-%x", p.VendorID, p.DeviceID, p.DriverVersion, p.PipelineCacheUUID)
	if dir == "" {
		dir = NoCache
		if base, err := os.UserCacheDir(); err == nil {
			dir = filepath.Join(base, "vkattn")
		}
	}
	if dir != NoCache {
		c.path = filepath.Join(dir, "pipelines-"+c.identity+".bin")
	}
	info := vk.PipelineCacheCreateInfo{SType: vk.StructureTypePipelineCacheCreateInfo}
	if data := c.read(); len(data) > 0 {
		filled := info
		filled.InitialDataSize, filled.PInitialData = uintptr(len(data)), unsafe.Pointer(&data[0])
		if c.handle, err = d.create(vk.CreatePipelineCache, unsafe.Pointer(&filled)); err == nil {
			return nil
		}
	}
	c.handle, err = d.create(vk.CreatePipelineCache, unsafe.Pointer(&info))
	return err
}

func (c *pipelineCache) checksum(data []byte) (sum [sha256.Size]byte) {
	h := sha256.New()
	h.Write([]byte(c.identity))
	h.Write(data)
	h.Sum(sum[:0])
	return sum
}

func (c *pipelineCache) read() []byte {
	if info, err := os.Stat(c.path); err != nil || !info.Mode().IsRegular() || info.Size() > maxCacheBytes {
		return nil
	}
	file, err := os.ReadFile(c.path)
	if err != nil {
		return nil
	}
	return c.unwrap(file)
}

// unwrap returns the driver's data in a file, or nil if the file is damaged or another driver's.
func (c *pipelineCache) unwrap(file []byte) []byte {
	if len(file) < sha256.Size {
		return nil
	}
	data := file[sha256.Size:]
	sum := c.checksum(data)
	if !bytes.Equal(sum[:], file[:sha256.Size]) {
		return nil
	}
	c.stored = sum
	return data
}

func (c *pipelineCache) close(d *Device, used bool) {
	if used && c.path != "" && d.lost.Load() == nil {
		_ = c.save(d)
	}
	d.destroy(vk.DestroyPipelineCache, c.handle)
}

func (c *pipelineCache) save(d *Device) error {
	var size uintptr
	r := d.vk.Call(vk.GetPipelineCacheData, d.handle, c.handle, uintptr(unsafe.Pointer(&size)), 0)
	if r != vk.Success || size == 0 {
		return resultError(vk.GetPipelineCacheData, r)
	}
	file := make([]byte, sha256.Size+size)
	r = d.vk.Call(vk.GetPipelineCacheData, d.handle, c.handle, uintptr(unsafe.Pointer(&size)), uintptr(unsafe.Pointer(&file[sha256.Size])))
	if r != vk.Success {
		return resultError(vk.GetPipelineCacheData, r)
	}
	file = file[:sha256.Size+size]
	sum := c.checksum(file[sha256.Size:])
	if sum == c.stored {
		return nil
	}
	copy(file, sum[:])
	return replaceFile(c.path, file)
}

// replaceFile writes through a temporary file, so that readers see the old content or the new.
func replaceFile(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	f, err := os.CreateTemp(filepath.Dir(path), ".pipelines-*")
	if err != nil {
		return err
	}
	_, err = f.Write(content)
	if err = errors.Join(err, f.Close()); err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(f.Name()))
	}
	return nil
}
