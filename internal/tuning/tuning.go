// Package tuning keeps what was learnt about a device: which kernels passed
// their self-check there, and which variants won when it was tuned. It is a
// cache: losing it costs only time.
package tuning

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/atomicfile"
	"github.com/vkattn/vkattn/internal/kernel"
)

// Variable names the folder of the tuning files; Off there keeps none.
const (
	Variable = "VKATTN_TUNING_DIR"
	Off      = "off"
)

const (
	version  = 1
	maxBytes = 1 << 20
)

// A File belongs to one device, driver and version of the kernels.
type File struct {
	Version int    `json:"version"`
	Device  string `json:"device"`
	// Passed holds the outcomes of Check, by name.
	Passed map[string]bool `json:"passed"`
	// Winners holds attention options by Shape.
	Winners map[string]map[string]any `json:"winners"`
}

// Shape names the configs that get the same kernels.
func Shape(group, headDim, valueDim int) string {
	return fmt.Sprintf("%dx%dx%d", group, headDim, valueDim)
}

// kernelVersion retires the winners with the kernels that they were found for.
// The outcomes of checks do not need it: their names cover their own code.
var kernelVersion = sync.OnceValues(func() (string, error) {
	var tuned []kernel.Described
	for _, name := range []string{"decode", "prefill", "matvec", "matvec_packs"} {
		tuned = append(tuned, kernel.Module{Name: name, Lanes: 1})
	}
	for _, name := range []string{"prefill_matrix", "prefill_fragments", "decode_fragments", "matmul", "matmul_matrix"} {
		tuned = append(tuned, kernel.Module{Name: name})
	}
	return kernel.Fingerprint(tuned...)
})

// Path returns where the device's file is kept, or "" if none is.
func Path(info engine.Info) string {
	dir := os.Getenv(Variable)
	if base, err := os.UserCacheDir(); dir == "" && err == nil {
		dir = filepath.Join(base, "vkattn")
	}
	kernels, err := kernelVersion()
	if dir == "" || dir == Off || err != nil {
		return ""
	}
	identity := sha256.Sum256(fmt.Append(nil, kernels, info.Name, info.Driver, info.DriverVersion, info.Limits, info.Features, info.As))
	return filepath.Join(dir, fmt.Sprintf("tuning-%04x-%04x-%x.json", info.VendorID, info.DeviceID, identity[:8]))
}

// Load returns the device's file, or an empty one. An error is only a warning:
// the file is damaged, and an empty one is returned all the same.
func Load(info engine.Info) (File, error) {
	empty := File{version, info.Name, map[string]bool{}, map[string]map[string]any{}}
	path := Path(info)
	stat, err := os.Stat(path)
	if path == "" || errors.Is(err, fs.ErrNotExist) {
		return empty, nil
	}
	var data []byte
	if err == nil && stat.Size() <= maxBytes {
		data, err = os.ReadFile(path)
	}
	var file File
	if err == nil {
		file, err = parse(data)
	}
	if err != nil {
		return empty, Damaged(info, err)
	}
	return file, nil
}

// Damaged returns the warning for a file that cannot be used.
func Damaged(info engine.Info, cause error) error {
	return fmt.Errorf("ignoring the damaged tuning file %s (tune again to replace it): %w", Path(info), cause)
}

func parse(data []byte) (file File, err error) {
	if err := json.Unmarshal(data, &file); err != nil {
		return file, err
	}
	if file.Version != version || file.Passed == nil || file.Winners == nil {
		return file, fmt.Errorf("it is not a whole file of version %d", version)
	}
	for _, options := range file.Winners {
		for name, value := range options {
			if number, ok := value.(float64); ok && number == float64(int32(number)) {
				options[name] = int(number)
			}
		}
	}
	return file, nil
}

// Update changes the device's file, and replaces it if it is damaged.
func Update(info engine.Info, change func(*File)) error {
	path := Path(info)
	if path == "" {
		return nil
	}
	file, _ := Load(info)
	change(&file)
	data, err := json.MarshalIndent(file, "", "  ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return atomicfile.WriteBytes(path, append(data, '\n'))
}
