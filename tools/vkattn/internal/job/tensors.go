package job

import (
	"fmt"
	"slices"

	"github.com/vkattn/vkattn/internal/safetensors"
)

// tensors is an input file. It knows which of its tensors were asked for.
type tensors struct {
	*safetensors.File
	asked map[string]bool
}

// optional returns the tensor of the first name that the file has, or nil.
func (f tensors) optional(names ...string) *safetensors.Tensor {
	for _, name := range names {
		t, err := f.Tensor(name)
		if err == nil {
			f.asked[name] = true
			return t
		}
	}
	return nil
}

// unused lists the tensors that optional never returned, except those that only repeat a size.
func (f tensors) unused() []string {
	sizes := []string{"max_seqlen", "max_seqlen_q", "max_seqlen_k", "max_length_q", "max_length_k"}
	return slices.DeleteFunc(f.Names(), func(name string) bool { return f.asked[name] || slices.Contains(sizes, name) })
}

// some lists names, or the first few of a checkpoint's hundreds.
func some(names []string) string {
	const most = 8
	if len(names) > most {
		return fmt.Sprintf("%q and %d more", names[:most], len(names)-most)
	}
	return fmt.Sprintf("%q", names)
}
