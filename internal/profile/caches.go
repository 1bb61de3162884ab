package profile

// lastCaches are the sizes of the named cards' last caches before memory.
var lastCaches = map[string]int64{
	"rtx4090": 72 << 20, "rx7900": 96 << 20, "rx580": 2 << 20, "radeon780m": 2 << 20, "a770": 16 << 20, "m2": 8 << 20,
}

// lastCache returns Profile.LastCacheBytes. Vulkan does not report the size, so
// a GPU with no name is taken to have one of the largest of its kind.
func lastCache(k Kind, card string) int64 {
	switch {
	case card != "":
		return lastCaches[card]
	case k == CPU:
		return 0
	case k == Integrated:
		return 64 << 20
	default:
		return 128 << 20
	}
}
