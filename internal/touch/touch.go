// Package touch carries one unexported function of the engine to kernel.Touches. It is
// not public because nothing can check that a shader keeps to what it declares.
package touch

// Declare is a func(block string, r engine.Range) engine.Arg. Package engine sets it.
var Declare any
