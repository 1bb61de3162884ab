package spirv

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/vkattn/vkattn/spirv/internal/glslc"
)

// CompileOptions adjusts [Compile]. It is plain data.
type CompileOptions struct {
	// Defines are preprocessor macros, by name. A value may be empty.
	Defines map[string]string
	// Includes are searched in order for the files that #include names. Use
	// os.DirFS for a folder, and glsl.Includes for the library's own.
	Includes []fs.FS
}

// Compile builds a GLSL compute shader for Vulkan 1.1 by running glslc, which
// must be on the PATH. Optimizing is left to the driver. name labels the
// module and the compiler's messages. The shader must keep to what [Parse]
// accepts. Goroutines may call it at once.
func Compile(ctx context.Context, name string, source []byte, opts CompileOptions) (*Module, error) {
	if err := opts.check(); err != nil {
		return nil, err
	}
	unit, err := glslc.Gather(name, source, opts.Includes...)
	if err != nil {
		return nil, fmt.Errorf("%w: %s: %w", ErrCompile, name, err)
	}
	code, err := unit.Compile(ctx, opts.Defines)
	switch {
	case errors.Is(err, glslc.ErrMissing):
		return nil, fmt.Errorf("%w: %w", ErrNoCompiler, err)
	case err != nil && ctx.Err() != nil:
		return nil, fmt.Errorf("spirv: compiling %s: %w", name, ctx.Err())
	case err != nil:
		return nil, fmt.Errorf("%w: %w", ErrCompile, err)
	}
	m, err := parse(name, code)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return m, nil
}

func (o CompileOptions) check() error {
	for name, value := range o.Defines {
		if !glslc.IsIdentifier(name) {
			return fmt.Errorf("%w: Defines has the name %q, which is not an identifier", ErrInvalid, name)
		}
		if strings.ContainsAny(value, "\r\n\x00") {
			return fmt.Errorf("%w: Defines[%q] must be one line of text", ErrInvalid, name)
		}
	}
	if i := slices.Index(o.Includes, nil); i >= 0 {
		return fmt.Errorf("%w: Includes[%d] is nil", ErrInvalid, i)
	}
	return nil
}
