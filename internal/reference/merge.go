package reference

import "math"

// Merge returns the row over the keys of all the rows together. One whose LSE is
// minus infinity has no keys, and its Out is not read.
func Merge(rows ...Row) Row {
	merged := Row{Out: make([]float64, len(rows[0].Out)), LSE: math.Inf(-1)}
	for _, row := range rows {
		merged.LSE = max(merged.LSE, row.LSE)
	}
	if math.IsInf(merged.LSE, -1) {
		return merged
	}
	total := 0.0
	for _, row := range rows {
		if math.IsInf(row.LSE, -1) {
			continue
		}
		weight := math.Exp(row.LSE - merged.LSE)
		total += weight
		for d, x := range row.Out {
			merged.Out[d] += weight * x
		}
		merged.Largest = max(merged.Largest, row.Largest)
	}
	for d := range merged.Out {
		merged.Out[d] /= total
	}
	merged.LSE += math.Log(total)
	return merged
}
