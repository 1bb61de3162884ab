package glslc

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// glslc's own -O is not used: it strips the names and the unused bindings and
// constants, which are the module's interface. spirv-opt -O keeps the Unroll
// hint of a loop whose bound is a specialization constant.
const (
	compileFlags  = "--target-env=vulkan1.1 -fshader-stage=compute -I."
	optimizeFlags = "--target-env=vulkan1.1 --preserve-bindings --preserve-spec-constants -O"
	validateFlags = "--target-env vulkan1.1"
)

// ErrMissing means that a tool is not installed.
var ErrMissing = errors.New("not on the PATH")

// Compile returns the unit's SPIR-V, unoptimized.
func (u *Unit) Compile(ctx context.Context, defines map[string]string) ([]byte, error) {
	args := strings.Fields(compileFlags)
	for _, name := range slices.Sorted(maps.Keys(defines)) {
		args = append(args, "-D"+name+"="+defines[name])
	}
	return run(ctx, u.files, "glslc", append(args, u.main, "-o", outputFile))
}

// Optimize returns optimized code with the same interface, once spirv-val has accepted it.
func Optimize(ctx context.Context, code []byte) ([]byte, error) {
	code, err := run(ctx, map[string][]byte{inputFile: code}, "spirv-opt", append(strings.Fields(optimizeFlags), inputFile, "-o", outputFile))
	if err != nil {
		return nil, err
	}
	return run(ctx, map[string][]byte{outputFile: code}, "spirv-val", append(strings.Fields(validateFlags), outputFile))
}

const (
	inputFile  = "input.spv"
	outputFile = "output.spv"
)

// run runs a tool in a temporary folder that holds the files, and returns outputFile.
func run(ctx context.Context, files map[string][]byte, tool string, args []string) (output []byte, err error) {
	program, err := exec.LookPath(tool)
	if err != nil {
		return nil, missing(tool)
	}
	dir, err := os.MkdirTemp("", "vkattn-"+tool+"-")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	for name, content := range files {
		file := filepath.Join(dir, filepath.FromSlash(name))
		if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
			return nil, err
		}
		if err := os.WriteFile(file, content, 0o600); err != nil {
			return nil, err
		}
	}
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = dir
	if message, err := cmd.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("%s: %s", tool, cmp.Or(string(bytes.TrimSpace(message)), err.Error()))
	}
	return os.ReadFile(filepath.Join(dir, outputFile))
}

func missing(tool string) error {
	debian, brew := "spirv-tools", "spirv-tools"
	if tool == "glslc" {
		debian, brew = "glslc", "shaderc"
	}
	return fmt.Errorf("%s is %w: install the package %s (Debian, Ubuntu), %s (Homebrew, conda-forge) or the Vulkan SDK",
		tool, ErrMissing, debian, brew)
}
