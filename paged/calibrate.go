package paged

import (
	"context"
	"fmt"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/scaling"
)

// Calibrate returns static scales for a cache of type t, E4M3 or E5M2, from
// metas that have observed real keys and values: one for each layer, or for each
// layer and KV head. Give the metas a margin if later values may be larger.
func Calibrate(ctx context.Context, t engine.DType, keys, values []*scaling.Meta) (Scales, error) {
	keyScales, err := calibrate(ctx, t, "key", keys)
	if err != nil {
		return Scales{}, err
	}
	valueScales, err := calibrate(ctx, t, "value", values)
	if err != nil {
		return Scales{}, err
	}
	return Scales{keyScales, valueScales}, nil
}

func calibrate(ctx context.Context, t engine.DType, name string, metas []*scaling.Meta) ([]float32, error) {
	if len(metas) == 0 {
		return nil, invalid("no %s meta to calibrate from", name)
	}
	scales := make([]float32, len(metas))
	for i, meta := range metas {
		var err error
		if scales[i], err = meta.CacheScale(ctx, t); err != nil {
			return nil, fmt.Errorf("%w (%s meta %d)", err, name, i)
		}
	}
	return scales, nil
}
