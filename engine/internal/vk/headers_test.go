package vk

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// TestAgainstHeaders has the C compiler confirm every constant, and the size and offset of every
// member of every structure.
func TestAgainstHeaders(t *testing.T) {
	const include = "#include <stddef.h>\n#include <vulkan/vulkan_core.h>\n"
	header := runCompiler(t, include, "-E")
	cNames := map[string]string{}
	for _, name := range regexp.MustCompile(`\bVK_\w+`).FindAllString(header, -1) {
		cNames[strings.ToLower(strings.ReplaceAll(name[2:], "_", ""))] = name
	}

	files := token.NewFileSet()
	var parsed []*ast.File
	for _, name := range []string{"constants.go", "create.go", "extensions.go", "query.go", "matrix.go"} {
		if name == "matrix.go" && !strings.Contains(header, "VkCooperativeMatrixPropertiesKHR") {
			continue
		}
		f, err := parser.ParseFile(files, name, nil, 0)
		require.NoError(t, err)
		parsed = append(parsed, f)
	}
	basics, err := parser.ParseFile(files, "basics", "package vk; type (Handle = uintptr; Bool uint32; Result int32)", 0)
	require.NoError(t, err)
	pkg, err := (&types.Config{Importer: importer.Default()}).Check("vk", files, append(parsed, basics), nil)
	require.NoError(t, err)

	var claims []string
	sizes := types.SizesFor("gc", runtime.GOARCH)
	for _, name := range pkg.Scope().Names() {
		object := pkg.Scope().Lookup(name)
		if c, ok := object.(*types.Const); ok {
			require.Contains(t, cNames, strings.ToLower(name))
			claims = append(claims, fmt.Sprintf("%s == %v", cNames[strings.ToLower(name)], c.Val()))
		} else if s, ok := object.Type().Underlying().(*types.Struct); ok {
			claims = append(claims, layoutClaims("Vk"+name, s, sizes)...)
		}
	}
	require.Greater(t, len(claims), 600)
	source := include
	for _, claim := range claims {
		source += fmt.Sprintf("_Static_assert(%s, %q);\n", claim, claim)
	}
	runCompiler(t, source, "-fsyntax-only")

	for c := range commandCount {
		if c != GetPhysicalDeviceCooperativeMatrixPropertiesKHR {
			assert.True(t, strings.Contains(header, "PFN_"+c.String()+")"), c)
		}
	}
}

func layoutClaims(name string, s *types.Struct, sizes types.Sizes) []string {
	claims := []string{fmt.Sprintf("sizeof(%s) == %d", name, sizes.Sizeof(s))}
	var fields []*types.Var
	for f := range s.Fields() {
		fields = append(fields, f)
	}
	for i, offset := range sizes.Offsetsof(fields) {
		member := fields[i].Name()
		if !regexp.MustCompile(`^([MNK]Size|[ABC]Type|ResultType)$`).MatchString(member) { // capitals in C too
			member = strings.ToLower(member[:1]) + member[1:]
		}
		claims = append(claims, fmt.Sprintf("offsetof(%s, %s) == %d && sizeof(((%[1]s*)0)->%[2]s) == %[4]d",
			name, member, offset, sizes.Sizeof(fields[i].Type())))
	}
	return claims
}

func runCompiler(t *testing.T, source, mode string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "layout.c")
	require.NoError(t, os.WriteFile(path, []byte(source), 0o600))
	out, err := exec.CommandContext(t.Context(), "cc", mode, path).CombinedOutput()
	require.NoError(t, err, "this test needs a C compiler and the Vulkan headers (libvulkan-dev)\n%s", out)
	return string(out)
}
