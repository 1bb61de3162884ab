package attention

import (
	"fmt"
	"slices"
)

// An enumeration names the values of a type, from zero on.
type enumeration[T ~uint8] []string

var (
	maskings   = enumeration[Masking]{"causal", "none", "local", "symmetric", "asymmetric"}
	positions  = enumeration[Position]{"none", "rotate_half", "rotate_every_other", "alibi"}
	precisions = enumeration[Precision]{"as_stored", "full", "half"}
	queryTurns = enumeration[QueryTurn]{"by_position", "from_seen", "at_seen"}
)

func (e enumeration[T]) name(value T) string {
	if int(value) >= len(e) {
		return fmt.Sprintf("%T(%d)", value, uint8(value))
	}
	return e[value]
}

func (e enumeration[T]) marshal(value T) ([]byte, error) {
	if int(value) >= len(e) {
		return nil, invalid("unknown %s", e.name(value))
	}
	return []byte(e[value]), nil
}

func (e enumeration[T]) unmarshal(value *T, text []byte) error {
	i := slices.Index(e, string(text))
	if i < 0 {
		return invalid("the %T %q is not one of %v", *value, text, e)
	}
	*value = T(i)
	return nil
}

// String returns a name such as "causal".
func (m Masking) String() string { return maskings.name(m) }

// MarshalText returns the same as String.
func (m Masking) MarshalText() ([]byte, error) { return maskings.marshal(m) }

// UnmarshalText reads what MarshalText wrote.
func (m *Masking) UnmarshalText(text []byte) error { return maskings.unmarshal(m, text) }

// String returns a name such as "rotate_half".
func (p Position) String() string { return positions.name(p) }

// MarshalText returns the same as String.
func (p Position) MarshalText() ([]byte, error) { return positions.marshal(p) }

// UnmarshalText reads what MarshalText wrote.
func (p *Position) UnmarshalText(text []byte) error { return positions.unmarshal(p, text) }

// String returns a name such as "as_stored".
func (p Precision) String() string { return precisions.name(p) }

// MarshalText returns the same as String.
func (p Precision) MarshalText() ([]byte, error) { return precisions.marshal(p) }

// UnmarshalText reads what MarshalText wrote.
func (p *Precision) UnmarshalText(text []byte) error { return precisions.unmarshal(p, text) }

// String returns a name such as "from_seen".
func (q QueryTurn) String() string { return queryTurns.name(q) }

// MarshalText returns the same as String.
func (q QueryTurn) MarshalText() ([]byte, error) { return queryTurns.marshal(q) }

// UnmarshalText reads what MarshalText wrote.
func (q *QueryTurn) UnmarshalText(text []byte) error { return queryTurns.unmarshal(q, text) }
