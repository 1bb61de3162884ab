package profile

import "math"

// SpilledBytes reads a pipeline's statistics, under any driver's names, for how
// much of a lane's state did not fit its registers. Known is false if they do not say.
func SpilledBytes(statistics map[string]int64) (bytes int64, known bool) {
	for _, name := range []string{
		"Scratch size",           // Mesa, for AMD
		"Scratch Memory Size",    // Mesa, for Intel
		"SLM Size",               // Mesa 25, for NVIDIA
		"SLM size",               // Mesa 26
		"scratchMemUsageInBytes", // AMD's own driver
	} {
		if bytes, known = statistics[name]; known {
			return bytes, true
		}
	}
	// NVIDIA's own driver has other things in the high word, and counts a few
	// bytes for kernels that do not spill.
	const harmless = 128
	bytes, known = statistics["Local Memory Size"]
	return max(bytes&math.MaxUint32-harmless, 0), known
}
