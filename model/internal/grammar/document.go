package grammar

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"unicode/utf8"
)

// The limits of a schema.
const (
	MaxBytes = 1 << 20
	// MaxDepth bounds the nesting of its JSON, and any chain of $ref, allOf and anyOf.
	MaxDepth = 128
)

var errTooDeep = fmt.Errorf("it is nested over %d levels deep", MaxDepth)

// A node is a value in a schema's JSON. Objects keep the order of their keys.
type node struct {
	parent *node
	name   string // in the parent: a key or an index

	token    json.Token // a scalar, or the opening delimiter
	children []*node
	byName   map[string]*node
}

func (n *node) isObject() bool { return n.token == json.Delim('{') }
func (n *node) isArray() bool  { return n.token == json.Delim('[') }

var (
	escapePointer   = strings.NewReplacer("~", "~0", "/", "~1")
	unescapePointer = strings.NewReplacer("~1", "/", "~0", "~")
)

// String returns the node's place, as a $ref would give it.
func (n *node) String() string {
	if n.parent == nil {
		return "#"
	}
	return n.parent.String() + "/" + escapePointer.Replace(n.name)
}

func parseDocument(data []byte) (*node, error) {
	if len(data) > MaxBytes {
		return nil, fmt.Errorf("it has over %d bytes", MaxBytes)
	}
	data = bytes.TrimPrefix(data, []byte("\uFEFF"))
	if !utf8.Valid(data) {
		return nil, errors.New("it is not UTF-8")
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	root := &node{}
	err := root.read(decoder, 1)
	if errors.Is(err, errTooDeep) {
		return nil, err
	}
	// The decoder's tokens let text follow the value, and their errors give no place.
	syntax, malformed := errors.AsType[*json.SyntaxError](json.Unmarshal(data, new(json.RawMessage)))
	if malformed {
		line := 1 + bytes.Count(data[:max(syntax.Offset-1, 0)], []byte("\n"))
		return nil, fmt.Errorf("line %d: %w", line, syntax)
	}
	return root, err
}

func (n *node) read(decoder *json.Decoder, depth int) (err error) {
	n.token, err = decoder.Token()
	if err != nil || !n.isObject() && !n.isArray() {
		return err
	}
	if depth > MaxDepth {
		return errTooDeep
	}
	n.byName = map[string]*node{}
	for decoder.More() {
		child := &node{parent: n, name: strconv.Itoa(len(n.children))}
		if n.isObject() {
			key, err := decoder.Token()
			if err != nil {
				return err
			}
			child.name, _ = key.(string)
		}
		if n.byName[child.name] != nil {
			return fmt.Errorf("%v is given twice", child)
		}
		if err := child.read(decoder, depth+1); err != nil {
			return err
		}
		n.children, n.byName[child.name] = append(n.children, child), child
	}
	_, err = decoder.Token()
	return err
}

// follow returns the node that a $ref points at.
func (n *node) follow(ref *node) (*node, error) {
	target, isString := ref.token.(string)
	if !isString {
		return nil, fmt.Errorf("%v is not a string", ref)
	}
	pointer, err := url.PathUnescape(target)
	if err != nil || pointer != "#" && !strings.HasPrefix(pointer, "#/") {
		return nil, fmt.Errorf(`%w "$ref" to %q at %v: only pointers within the schema work, such as "#/$defs/name"`,
			ErrUnsupported, target, ref.parent)
	}
	for _, name := range strings.Split(pointer, "/")[1:] {
		n = n.byName[unescapePointer.Replace(name)]
		if n == nil {
			return nil, fmt.Errorf("%v points at %q, which is not there", ref, target)
		}
	}
	return n, nil
}
