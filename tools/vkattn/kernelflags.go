package main

import (
	"errors"
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/paged"
)

// The library's limits, so that a flag beyond them is wrong usage.
const (
	mostBlockSize = 1024
	mostSplits    = 4096
	mostHeadDim   = 576
	mostTokens    = 1 << 28
)

// kernelFlags are the choices that run and bench share.
type kernelFlags struct {
	cacheType                 engine.DType
	layout                    paged.Layout
	blockSize, splits, window int
	softcap                   float64
	deterministic             bool
	impl                      string
	options                   attention.Options
}

func (k *kernelFlags) declare(flags *flag.FlagSet, defaultType string) {
	k.impl = attention.Tuned
	cacheTypeFlag(flags, &k.cacheType, defaultType)
	flags.Func("layout", "the order of head, token (n) and dimension in a block: `hnd|nhd|hdn` (default: hnd)", func(text string) error {
		if k.layout.UnmarshalText([]byte(text)) != nil {
			return errors.New("want hnd, nhd or hdn")
		}
		return nil
	})
	countFlag(flags, &k.blockSize, "block-size", 1, mostBlockSize, "`N` tokens in a cache block (default: the library's)")
	countFlag(flags, &k.splits, "splits", 1, mostSplits, "cut the keys into `N` parts in decode (default: planned)")
	countFlag(flags, &k.window, "window", 0, 1<<31-1, "hide the keys `W` or more positions away")
	numberFlag(flags, &k.softcap, "softcap", notNegative, "bound scores by `C` * tanh(score / C)")
	flags.BoolVar(&k.deterministic, "deterministic", false, "keep a row's bits independent of the rest of the batch")
	flags.Func("impl", "the implementation, by `NAME`: "+strings.Join(attention.Names(), ", ")+" (default: "+k.impl+")", func(text string) error {
		if k.impl = text; !slices.Contains(attention.Names(), text) {
			return fmt.Errorf("want one of %s", strings.Join(attention.Names(), ", "))
		}
		return nil
	})
	flags.Func("option", "an option of the implementation, as `KEY=VALUE`; may be repeated", k.addOption)
}

// addOption reads a value as an int, a bool or else a string.
func (k *kernelFlags) addOption(text string) error {
	key, value, found := strings.Cut(text, "=")
	if !found || key == "" {
		return errors.New("want KEY=VALUE")
	}
	if k.options == nil {
		k.options = attention.Options{}
	}
	if n, err := strconv.Atoi(value); err == nil {
		k.options[key] = n
	} else if on, err := strconv.ParseBool(value); err == nil {
		k.options[key] = on
	} else {
		k.options[key] = value
	}
	return nil
}

// config returns the flags' part of a Config.
func (k *kernelFlags) config() attention.Config {
	return attention.Config{Window: k.window, Softcap: float32(k.softcap), Deterministic: k.deterministic}
}

func (k *kernelFlags) warnOfUnused(inv *invocation) {
	if k.splits > 0 && k.impl == attention.Reference {
		inv.warnf("--splits is ignored by --impl %s", k.impl)
	}
}
