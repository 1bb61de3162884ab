package abi

import (
	"fmt"
	"reflect"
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

// record declares the struct T, whose fields are 32-bit integers that fill whole
// quads, and a macro READ_T(QUADS, INDEX) that loads one from an array of ivec4.
func record[T any]() string {
	t, quads := reflect.TypeFor[T](), Words[T]()/4
	var members, values []string
	for field := range t.Fields() {
		if field.Name == "_" {
			continue
		}
		glslType := map[reflect.Kind]string{reflect.Int32: "int", reflect.Uint32: "uint"}[field.Type.Kind()]
		members = append(members, fmt.Sprintf("    %s %s%s;\n", glslType, strings.ToLower(field.Name[:1]), field.Name[1:]))
		values = append(values, fmt.Sprintf("quads[%d].%c", field.Offset/16, "xyzw"[field.Offset%16/4]))
	}
	loads := make([]string, quads)
	for quad := range loads {
		loads[quad] = fmt.Sprintf("QUADS[%d * (INDEX) + %d]", quads, quad)
	}
	return fmt.Sprintf("struct %[1]s {\n%[2]s};\n%[1]s unpack%[1]s(ivec4 quads[%[3]d]) { return %[1]s(%[4]s); }\n#define READ_%[5]s(QUADS, INDEX) unpack%[1]s(ivec4[%[3]d](%[6]s))\n",
		t.Name(), strings.Join(members, ""), quads, strings.Join(values, ", "), strings.ToUpper(t.Name()), strings.Join(loads, ", "))
}
