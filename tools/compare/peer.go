package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"time"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/harness/bench"
	"github.com/vkattn/vkattn/internal/harness/trial"
)

// hasPeer reports whether ggml can run a shape: its sequences all have one length.
func hasPeer(s bench.Shape) bool { return len(s.Groups) == 1 }

// timePeer returns ggml's least time on a backend, "vk" or "cpu". Its q8_0 cache stands in
// for FP8 and int8, and its q4_0 for int4.
func (c comparison) timePeer(ctx context.Context, backend string, device engine.Info, s bench.Shape, r trial.Rotation) (time.Duration, error) {
	args, g, cacheType := []string{backend}, s.Groups[0], "f16"
	for _, n := range []int{g.Batch, s.QHeads, s.KVHeads, s.HeadDim, g.KVLen, g.QLen} {
		args = append(args, strconv.Itoa(n))
	}
	if bits := codec.PairOf(s.Type).Keys.Bits(); bits <= 8 {
		cacheType = fmt.Sprint("q", bits)
	}
	args = append(args, cacheType, strconv.Itoa(r.Layers), strconv.Itoa(r.PerRun), fmt.Sprint(c.budget.Milliseconds()))
	var stderr bytes.Buffer
	peer := exec.CommandContext(ctx, c.peer, args...)
	peer.Env, peer.Stderr = append(os.Environ(), fmt.Sprint("GGML_VK_VISIBLE_DEVICES=", device.Index)), &stderr
	output, err := peer.Output()
	if err != nil {
		return 0, fmt.Errorf("%v: %w\n%s", peer, err, bytes.TrimSpace(stderr.Bytes()))
	}
	var result struct {
		MinMS float64 `json:"min_ms"`
	}
	if err := json.Unmarshal(output, &result); err != nil || result.MinMS <= 0 {
		return 0, fmt.Errorf("%v printed %q, want JSON with a positive min_ms", peer, output)
	}
	return time.Duration(result.MinMS * float64(time.Millisecond)), nil
}
