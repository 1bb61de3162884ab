package tuning

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
)

func TestFilesGoByDeviceAndDriver(t *testing.T) {
	t.Setenv(Variable, t.TempDir()+"/made/on/demand")
	info := engine.Info{Name: "card", DriverVersion: 1}
	winner := map[string]any{"decode_rows": 2, "matrices": false}
	require.NoError(t, Update(info, func(f *File) { f.Winners[Shape(4, 64, 64)] = winner }))
	require.NoError(t, Update(info, func(f *File) { f.Passed["fast"] = true }))
	file, err := Load(info)
	require.NoError(t, err)
	assert.Equal(t, File{1, "card", map[string]bool{"fast": true}, map[string]map[string]any{"4x64x64": winner}}, file)

	for _, other := range []engine.Info{{Name: "card", DriverVersion: 2}, {Name: "another", DriverVersion: 1}} {
		file, err := Load(other)
		require.NoError(t, err)
		assert.Empty(t, file.Winners)
	}
	t.Setenv(Variable, Off)
	assert.Empty(t, Path(info))
}

func TestDamagedFileIsAWarningAndIsReplaced(t *testing.T) {
	t.Setenv(Variable, t.TempDir())
	for _, damaged := range []string{"", "{", "null", `{"version": 2, "passed": {}, "winners": {}}`, `{"version": 1}`} {
		require.NoError(t, os.WriteFile(Path(engine.Info{}), []byte(damaged), 0o600))
		file, err := Load(engine.Info{})
		require.ErrorContains(t, err, "damaged tuning file")
		assert.Empty(t, file.Winners)

		require.NoError(t, Update(engine.Info{}, func(f *File) { f.Passed["fast"] = true }))
		_, err = Load(engine.Info{})
		require.NoError(t, err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(`{"version": 1, "passed": {"a": true}, "winners": {"1x8x8": {"lanes": 8, "b": 1e99}, "c": null}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := parse(data)
		if err != nil {
			return
		}
		saved, err := json.Marshal(file)
		require.NoError(t, err)
		again, err := parse(saved)
		require.NoError(t, err)
		assert.Equal(t, file, again)
	})
}
