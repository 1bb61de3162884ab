// Package vkattn is LLM attention and a paged KV cache for any Vulkan device,
// without cgo. This package holds no code; the library is in these:
//
//   - [github.com/vkattn/vkattn/engine] opens or borrows a device, and
//     has its tensors and recordings.
//   - [github.com/vkattn/vkattn/paged] is the KV cache.
//   - [github.com/vkattn/vkattn/attention] plans and records attention.
//   - [github.com/vkattn/vkattn/deltanet] records recurrent layers.
//   - [github.com/vkattn/vkattn/scaling] scales and casts to FP8.
//   - [github.com/vkattn/vkattn/tune] finds a device's fastest kernels.
//   - [github.com/vkattn/vkattn/spirv] compiles and reads shaders.
//   - [github.com/vkattn/vkattn/glsl] has includes for your own.
//   - [github.com/vkattn/vkattn/model] generates text with all of them.
//     [github.com/vkattn/vkattn/model/hub] fetches its models, and
//     [github.com/vkattn/vkattn/model/tokenizer] converts text.
//
// A step appends tokens to sequences, plans once, records every layer, submits,
// and commits. The README has a complete program.
package vkattn
