package profile

// Quirks are what a driver needs done differently.
type Quirks struct {
	// FoldConstants hands the driver code with its specialization constants folded
	// in. SwiftShader would compile every branch that they turn off, and MoltenVK
	// before 1.3.0 ignores those that size arrays (its issues 1421 and 2423).
	FoldConstants bool
	// FastTexels means that texel buffers read faster than storage buffers. Lavapipe
	// gathers a storage buffer's words one by one, and loads a texel whole.
	FastTexels bool
	// UnifiedMemory means that the host shares the shaders' memory, and may map it.
	// Every heap is then the same RAM, so tensors may lie in any.
	UnifiedMemory bool
	// QueriesIdle means that reading a timestamp waits until the whole device is idle.
	QueriesIdle bool
	// VaryingSubgroups means that a pipeline may run narrower subgroups than the device
	// reports, unless it pins their size. Intel's compilers choose a width for each
	// kernel, and MoltenVK cannot hold Metal to one on a GPU that has several.
	VaryingSubgroups bool
	// OverlistsMatrices means that the driver lists cooperative matrices on chips that
	// have no hardware for them, as AMD's own do before RDNA 3.
	OverlistsMatrices bool
}

// QuirksOf returns the quirks of a device.
func QuirksOf(h Hardware) Quirks {
	const moltenVK130 = 1_03_00 // it packs its version in decimal
	moltenVK := h.Driver == driverMoltenVK
	return Quirks{
		FoldConstants:     h.Driver == driverSwiftShader || moltenVK && h.DriverVersion < moltenVK130,
		FastTexels:        h.Driver == driverLavapipe,
		UnifiedMemory:     h.Kind == Integrated || h.Kind == CPU,
		QueriesIdle:       h.Driver == driverLavapipe,
		VaryingSubgroups:  h.Vendor == Intel || moltenVK && h.Vendor != Apple,
		OverlistsMatrices: h.Driver == driverAMD || h.Driver == driverAMDOpen,
	}
}

// TrustsMatrices reports whether the matrices that a device lists are real. mixedDots is
// whether it accelerates packed 8-bit dot products of mixed signs, which Radeons gained
// in the same generation as their matrix hardware.
func (q Quirks) TrustsMatrices(mixedDots bool) bool { return !q.OverlistsMatrices || mixedDots }
