// Package glsl gives shaders of your own the includes with which the library's kernels
// read and write tensors and exchange values between lanes. docs/own-kernels.md lists
// what they define.
package glsl

import (
	"embed"
	"io/fs"
)

//go:embed shared/formats.glsl shared/octet.glsl shared/lanes.glsl generated/codecs.glsl
var includes embed.FS

// Includes returns "shared/formats.glsl", "shared/octet.glsl" and "shared/lanes.glsl",
// with what they include, for spirv.CompileOptions.Includes. Goroutines may share it.
func Includes() fs.FS { return includes }
