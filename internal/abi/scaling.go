package abi

// A ScaleState starts a scaling meta in device memory. The amax history follows
// it, newest first. Floats are kept as bits, so that no driver flushes a
// subnormal amax or mishandles a NaN.
type ScaleState struct {
	Scale, Inverse uint32
	Counter        uint32
	Agreed         uint32 // a group's amax, from the host, for a GroupRoll
}

// A ScaleUpdate says what a meta's next scale comes from.
type ScaleUpdate uint8

// The updates.
const (
	Reset     ScaleUpdate = iota // the newest amax
	InTime                       // the same, after a measured amax has replaced it
	Roll                         // the whole history, which then moves on
	GroupRoll                    // the same, after the agreed amax has replaced the newest
)

func scalingDeclarations() []string {
	return []string{
		memberList[ScaleState]("SCALE_STATE"),
		constant("uint", "RESET", Reset) +
			constant("uint", "IN_TIME", InTime) +
			constant("uint", "ROLL", Roll) +
			constant("uint", "GROUP_ROLL", GroupRoll),
	}
}
