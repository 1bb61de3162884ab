package profile

// Fragments say which elements of a cooperative matrix each lane holds: Team neighbouring
// lanes share a row of a left operand or a sum, or a column of a right operand, and take
// turns along it, Run elements at a time. With that known, kernels work on the elements
// where they are. The zero value is unknown. glsl/shared/fragments.glsl has the same formulas.
type Fragments struct{ Team, Run int }

// Known reports whether kernels can use them.
func (f Fragments) Known() bool { return f.Team > 0 }

// A Holding lists, for each lane, the row-major indices of its elements of a matrix.
type Holding [][]int

// FragmentsOf returns the fragments that explain what a device's lanes hold of a left
// operand, a right one and a sum. They are unknown if the three follow no such pattern.
func FragmentsOf(m Matrix, left, right, sums Holding) Fragments {
	lanes := len(left)
	for team := max(lanes/min(m.M, m.N), 1); m.N == m.K && team <= min(lanes, m.N); team *= 2 {
		teams := lanes / team
		rows, depth := m.M/teams, m.K/team
		for run := 1; run <= depth; run *= 2 {
			along := func(lane, i int) int { return (i/run*team+lane%team)*run + i%run }
			inRows := func(lane, e int) int { return (e/run%rows*teams+lane/team)*m.N + along(lane, e/(run*rows)*run+e%run) }
			inColumns := func(lane, e int) int { return along(lane, e%depth)*m.N + e/depth*teams + lane/team }
			if left.is(m.M*m.K, inRows) && sums.is(m.M*m.N, inRows) && right.is(m.K*m.N, inColumns) {
				return Fragments{team, run}
			}
		}
	}
	return Fragments{}
}

// is reports whether the lanes share out that many elements as index says.
func (h Holding) is(elements int, index func(lane, e int) int) bool {
	for lane, held := range h {
		if len(held)*len(h) != elements {
			return false
		}
		for e, got := range held {
			if got != index(lane, e) {
				return false
			}
		}
	}
	return true
}
