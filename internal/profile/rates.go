package profile

// WorkPerByte is what moving one byte counts for in an engine.Grid's Work.
const WorkPerByte = 8

// Rates bound the engine.Grid.Work a second by which recordings are cut into
// submissions. The rate begins at Start, and follows what the device is measured to reach.
type Rates struct{ Least, Start, Most float64 }

// Fixed reports whether measuring would change nothing.
func (r Rates) Fixed() bool { return r.Least == r.Most }

// workRate is what the slowest devices of a kind are assumed to reach.
func workRate(k Kind) float64 {
	switch k {
	case Discrete:
		return 500e9
	case Integrated, Virtual:
		return 50e9
	default:
		return 5e9
	}
}

// ownRates returns the rates of a device of that kind.
func ownRates(k Kind) Rates {
	// Kernels differ in speed, so a rate measured on one may flatter the next. If that one
	// reaches only workRate, its submissions still last under a second, and watchdogs wait for two.
	headroom := 16.0
	if k == CPU { // submitting costs it little, so longer submissions would only delay cancelling
		headroom = 2
	}
	return Rates{Least: workRate(k) / 8, Start: workRate(k), Most: headroom * workRate(k)}
}

// cardRates returns the rates of a device that acts as a card: the card's nominal
// rate, or less where the device has a watchdog of its own to stay under.
func cardRates(card, device Hardware) Rates {
	nominal := min(WorkPerByte*card.bandwidth, ownRates(card.Kind).Most)
	if device.Kind == CPU || device.bandwidth > 0 {
		return Rates{nominal, nominal, nominal}
	}
	own := ownRates(device.Kind)
	return Rates{min(own.Least, nominal), min(own.Start, nominal), min(own.Most, nominal)}
}
