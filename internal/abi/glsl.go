package abi

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unsafe"
)

// Words returns the size of a record in 32-bit words.
func Words[T any]() int {
	var record T
	return int(unsafe.Sizeof(record) / 4)
}

// file returns an include that holds the declarations.
func file(name string, declarations ...string) string {
	return fmt.Sprintf("// Code generated from internal/abi, which has the comments. DO NOT EDIT.\n#ifndef %s\n#define %[1]s\n\n%s\n#endif\n",
		"GENERATED_"+strings.ToUpper(name)+"_GLSL", strings.Join(declarations, "\n"))
}

func constant(glslType, name string, value any) string {
	return fmt.Sprintf("const %s %s = %d;\n", glslType, name, value)
}

var glslTypes = map[reflect.Kind]string{reflect.Int32: "int", reflect.Uint32: "uint", reflect.Uint64: "uvec2", reflect.Float32: "float"}

// members declares the named fields of T, which are numbers of 32 bits or addresses.
func members[T any]() (declarations []string) {
	for field := range reflect.TypeFor[T]().Fields() {
		if field.Name != "_" {
			declarations = append(declarations, fmt.Sprintf("%s %s%s;", glslTypes[field.Type.Kind()], strings.ToLower(field.Name[:1]), field.Name[1:]))
		}
	}
	return declarations
}

// structure declares the struct T.
func structure[T any]() string {
	return fmt.Sprintf("struct %s {\n    %s\n};\n", reflect.TypeFor[T]().Name(), strings.Join(members[T](), "\n    "))
}

// memberList declares a macro of T's members, for a buffer that starts with them.
func memberList[T any](macro string) string {
	return fmt.Sprintf("#define %s %s\n", macro, strings.Join(members[T](), " "))
}

// record declares the struct T, whose fields are 32-bit integers that fill whole
// quads, and a macro READ_T(QUADS, INDEX) that loads one from an array of ivec4.
func record[T any]() string {
	t, quads := reflect.TypeFor[T](), Words[T]()/4
	var values []string
	for field := range t.Fields() {
		if field.Name != "_" {
			values = append(values, fmt.Sprintf("quads[%d].%c", field.Offset/16, "xyzw"[field.Offset%16/4]))
		}
	}
	loads := make([]string, quads)
	for quad := range loads {
		loads[quad] = fmt.Sprintf("QUADS[%d * (INDEX) + %d]", quads, quad)
	}
	return structure[T]() + fmt.Sprintf("%[1]s unpack%[1]s(ivec4 quads[%[2]d]) { return %[1]s(%[3]s); }\n#define READ_%[4]s(QUADS, INDEX) unpack%[1]s(ivec4[%[2]d](%[5]s))\n",
		t.Name(), quads, strings.Join(values, ", "), strings.ToUpper(t.Name()), strings.Join(loads, ", "))
}

// writer declares a macro WRITE_T(QUADS, INDEX, VALUE), the reverse of a record's READ_T.
func writer[T any]() string {
	t, words := reflect.TypeFor[T](), slices.Repeat([]string{"0"}, Words[T]())
	for field := range t.Fields() {
		if field.Name != "_" {
			words[field.Offset/4] = "VALUE." + strings.ToLower(field.Name[:1]) + field.Name[1:]
		}
	}
	stores := make([]string, len(words)/4)
	for quad := range stores {
		stores[quad] = fmt.Sprintf("QUADS[%d * (INDEX) + %d] = ivec4(%s)", len(stores), quad, strings.Join(words[4*quad:][:4], ", "))
	}
	return fmt.Sprintf("#define WRITE_%s(QUADS, INDEX, VALUE) (%s)\n", strings.ToUpper(t.Name()), strings.Join(stores, ", "))
}
