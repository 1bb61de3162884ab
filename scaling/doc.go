// Package scaling keeps tensors in E4M3, E5M2 or f16 by scaling them into the
// format's range, on the host or on any Vulkan device, with the same bits.
//
// A [Meta] holds one tensor's scale. Encoding stores x*scale, rounded to
// nearest even; overflow and infinities saturate, and NaN stays NaN. Decoding
// multiplies by the inverse. The scale is a power of two derived from the
// tensor's amax, its largest magnitude, in one of two ways:
//
//   - An in-time cast measures its input, replaces the newest amax with the
//     result, and resets the scale before it converts. It reads the input twice.
//   - A delayed cast uses the scale as it stands, and raises the newest amax to
//     its input's in the same pass. [Meta.Roll], called once a step, then sets
//     the scale from the largest amax in the history.
//
// Casts are in time when the history has one entry, and while it is warming up:
// until it has been rolled once for each entry. [WithInTime] turns that off.
//
// A NaN or an infinity in the input never reaches the scale. It shows in the
// newest amax, the scale stays as it was, and the next roll drops that amax and
// starts the warm-up again.
//
// Encoded data can only be decoded with the inverse it was written under. To
// keep data past the next in-time cast, reset or roll, keep a copy of the meta.
//
// # On a device
//
// After [Meta.MoveTo] the state lives in device memory, and the methods named
// Record... add kernels to a recording. Nothing is read back between them, and
// the kernels decide the warm-up themselves, so one recording can be submitted
// for every step. Only a roll over a [Group] waits for the host. Errors surface
// when the recording is submitted.
package scaling
