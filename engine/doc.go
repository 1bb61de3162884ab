// Package engine runs compute shaders on a Vulkan device, without cgo. It knows nothing about
// attention.
//
// [Open] creates a [Device], and [Borrow] uses the one that an application already has. A device
// makes a [Tensor] in its memory and a [Pipeline] from a shader. A [Recording] lists dispatches
// and copies, places the barriers between them, and runs them in one of four ways:
//
//   - [Recording.Submit] runs them and waits.
//   - [Recording.Start] queues them, with semaphores, and returns.
//   - [Recording.Advance] queues a bounded submission at a time, for frame loops.
//   - [Recording.Encode] writes them into the application's command buffer.
//
// Arguments are checked before Vulkan sees them, and errors match the package's Err values
// with [errors.Is]. What a shader does with its indices and addresses is not checked.
package engine
