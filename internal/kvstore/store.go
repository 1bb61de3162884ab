package kvstore

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/watch"
)

// A Store is one layer's pool of blocks. It is cut into pieces of whole blocks
// that each fit one binding and one allocation.
type Store struct {
	dev         *engine.Device
	format      Format
	geometry    Geometry
	pieces      []Piece
	pieceBlocks int // in every piece but the last

	// The tensors that the store owns; a borrowed store has none.
	keys, values, scales []*engine.Tensor
}

// A Piece is a run of blocks. Scales is empty without scales, and starts with the centres if there are any.
type Piece struct {
	First, Blocks int
	Keys, Values  kernel.View
	Scales        engine.Range
}

// New allocates blocks blocks, with undefined contents. With static scales,
// call SetStaticScales, and with centres SetCentres, before anything is stored.
func New(dev *engine.Device, f Format, blocks int) (*Store, error) {
	if err := f.Check(); err != nil {
		return nil, err
	}
	s := &Store{}
	if err := s.lay(dev, f, f.Geometry(), blocks, pieceLimit(dev)); err != nil {
		return nil, err
	}
	if err := s.allocate(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func pieceLimit(dev *engine.Device) int64 {
	limits := dev.Info().Limits
	return min(limits.BindingBytes, limits.AllocationBytes, 1<<31)
}

// lay cuts blocks into pieces of at most limit bytes, with no memory yet.
func (s *Store) lay(dev *engine.Device, f Format, g Geometry, blocks int, limit int64) error {
	blockBytes := max(g.BlockBytes())
	limit -= f.centreBytes() // so that the scales fit too
	if blockBytes > limit {
		return fmt.Errorf("%w: one block of keys takes %d bytes, and the device binds at most %d", engine.ErrLimit, blockBytes, limit)
	}
	*s = Store{dev: dev, format: f, geometry: g, pieces: s.pieces[:0], pieceBlocks: int(limit / blockBytes)}
	for first := 0; first < blocks; first += s.pieceBlocks {
		s.pieces = append(s.pieces, Piece{First: first, Blocks: min(s.pieceBlocks, blocks-first)})
	}
	return nil
}

func (s *Store) allocate() error {
	f := s.format
	var err error
	add := func(list *[]*engine.Tensor, t engine.DType, shape ...int) engine.Range {
		var tensor *engine.Tensor
		if err == nil {
			tensor, err = s.dev.NewTensor(t, shape...)
		}
		if err != nil {
			return engine.Range{}
		}
		*list = append(*list, tensor)
		return tensor.Range()
	}
	addBlocks := func(list *[]*engine.Tensor, c codec.Codec, blocks, dim int) engine.Range {
		t, shape := f.tensor(c, blocks, dim)
		return add(list, t, shape...)
	}
	var scales engine.Range
	if f.Scales == StaticScales {
		scales = add(&s.scales, engine.F32, f.Heads, 2)
	}
	for i := range s.pieces {
		p := &s.pieces[i]
		p.Keys.Range = addBlocks(&s.keys, f.Codecs.Keys, p.Blocks, f.KeyDim)
		p.Values.Range = addBlocks(&s.values, f.Codecs.Values, p.Blocks, f.ValueDim)
		if f.Scales == DynamicScales {
			scales = add(&s.scales, engine.U8, int(f.centreBytes())+p.Blocks*f.Heads*f.BlockSize*scaleBytes)
		}
		p.Scales = scales
	}
	return err
}

// SetStaticScales sets each head's k_scale and v_scale: the store holds
// x / scale. The caller checks that they are positive, finite and normal.
func (s *Store) SetStaticScales(ctx context.Context, keys, values []float32) error {
	pairs := make([]float32, 0, 2*s.format.Heads)
	for head := range s.format.Heads {
		pairs = append(pairs, keys[head], values[head])
	}
	return s.scales[0].SetFloats(ctx, pairs)
}

// SetCentres sets what each head's keys are held less: Heads vectors of KeyDim finite numbers.
func (s *Store) SetCentres(ctx context.Context, centres []float32) error {
	f, data := s.format, make([]byte, s.format.centreBytes())
	for head := range f.Heads {
		copy(kernel.As[float32](data)[head*kernel.RoundUp(f.KeyDim, Octet):], centres[head*f.KeyDim:][:f.KeyDim])
	}
	rec := s.dev.Record()
	for _, p := range s.pieces {
		rec.Upload(p.Scales.Sub(0, f.centreBytes()), data)
	}
	return errors.Join(rec.Submit(ctx), rec.Close())
}

// TokenScales returns a piece's dynamic scales, without the centres.
func (s *Store) TokenScales(p Piece) engine.Range {
	return p.Scales.Sub(s.format.centreBytes(), p.Scales.Size()-s.format.centreBytes())
}

// Zero records the zeroing of every block.
func (s *Store) Zero(rec *engine.Recording) {
	for _, p := range s.pieces {
		rec.Fill(p.Keys.Range, 0)
		rec.Fill(p.Values.Range, 0)
		if s.format.Scales == DynamicScales {
			rec.Fill(s.TokenScales(p), 0)
		}
	}
}

// Device returns the device that holds the store.
func (s *Store) Device() *engine.Device { return s.dev }

// Format returns the store's format.
func (s *Store) Format() Format { return s.format }

// Geometry returns the store's specialization constants.
func (s *Store) Geometry() Geometry { return s.geometry }

// HasTexels reports whether kernels can read whole octets of the store as texels.
// A borrowed store may lie in a host's buffer, which has none.
func (s *Store) HasTexels() bool {
	return s.dev.Info().Features.Texels && s.geometry.Aligned && len(s.keys) > 0
}

// Pieces returns the store's pieces, which the caller must not change.
func (s *Store) Pieces() []Piece { return s.pieces }

// PieceBlocks returns the number of blocks in a full piece.
func (s *Store) PieceBlocks() int { return s.pieceBlocks }

// Tensors returns the keys and the values of each piece, shaped by the layout,
// with head sizes padded to whole octets.
func (s *Store) Tensors() (keys, values []*engine.Tensor) { return s.keys, s.values }

// Watch makes m follow the writes through [Store.Tensors]. The store's own kernels
// do not go through them.
func (s *Store) Watch(m *watch.Memory) {
	for _, tensor := range slices.Concat(s.keys, s.values) {
		watch.Attach(tensor, m)
	}
}

// Close frees the store's memory.
func (s *Store) Close() error {
	var errs []error
	for _, list := range [][]*engine.Tensor{s.keys, s.values, s.scales} {
		for _, tensor := range list {
			errs = append(errs, tensor.Close())
		}
	}
	return errors.Join(errs...)
}
