package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
)

// A usageError is a fault in the command line, as opposed to a failed job.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// spell returns a flag as the docs write it.
func spell(name string) string {
	if len(name) == 1 {
		return "-" + name
	}
	return "--" + name
}

// parseFlags takes flags from anywhere before a "--", and returns the other arguments.
func parseFlags(flags *flag.FlagSet, args []string) (operands []string, err error) {
	flags.SetOutput(io.Discard)
	for {
		if err := flags.Parse(args); errors.Is(err, flag.ErrHelp) {
			return nil, err
		} else if err != nil {
			return nil, usagef("%s", regexp.MustCompile(`(flag|for|:) -(\w[\w-])`).ReplaceAllString(err.Error(), "$1 --$2"))
		}
		rest, last := flags.Args(), ""
		if taken := len(args) - len(rest); taken > 0 {
			last = args[taken-1]
		}
		if len(rest) == 0 || last == "--" {
			return append(operands, rest...), nil
		}
		if _, err := strconv.ParseBool(rest[0]); err == nil && strings.HasPrefix(last, "-") && flags.Lookup(strings.TrimLeft(last, "-")) != nil {
			return nil, usagef("write %s=%s, with no space", last, rest[0])
		}
		operands, args = append(operands, rest[0]), rest[1:]
	}
}

// countFlag declares a whole number from least to most. It leaves *p alone unless given.
func countFlag(flags *flag.FlagSet, p *int, name string, least, most int, usage string) {
	flags.Func(name, usage, func(text string) (err error) {
		if *p, err = strconv.Atoi(text); err != nil || *p < least || *p > most {
			return fmt.Errorf("want a whole number from %d to %d", least, most)
		}
		return nil
	})
}

// A sign is the range of a numberFlag, in the words of its error.
type sign string

const (
	anySign     sign = ""
	notNegative sign = ", 0 or more"
	positive    sign = " above 0"
)

// numberFlag declares a number that f32 can hold. It leaves *p alone unless given.
func numberFlag(flags *flag.FlagSet, p *float64, name string, want sign, usage string) {
	flags.Func(name, usage, func(text string) (err error) {
		*p, err = strconv.ParseFloat(text, 64)
		fits := math.Abs(*p) <= math.MaxFloat32 && (*p == 0 || float32(*p) != 0)
		if err != nil || !fits || want != anySign && *p < 0 || want == positive && *p == 0 {
			return fmt.Errorf("want a finite f32 number%s", want)
		}
		return nil
	})
}

// cacheTypeFlag declares --kv. It leaves *p alone unless given.
func cacheTypeFlag(flags *flag.FlagSet, p *engine.DType, fallback string) {
	var names []string
	for _, c := range codec.Where(codec.Codec.HoldsCache) {
		names = append(names, c.String())
	}
	flags.Func("kv", "the cache type: `"+strings.Join(names, "|")+"`, or KEYS/VALUES as in int8/int4 (default: "+fallback+")", readCacheType(p))
}

func readCacheType(p *engine.DType) func(string) error {
	return func(text string) (err error) {
		*p, err = engine.ParseDType(text)
		if err != nil || !codec.PairOf(*p).All(codec.Codec.HoldsCache) {
			return errors.New("want " + codec.Names(codec.Codec.HoldsCache) + ", or two of them as KEYS/VALUES")
		}
		return nil
	}
}

// cardFlag declares --as.
func cardFlag(flags *flag.FlagSet, p *string) {
	cards := strings.Join(engine.Cards(), ", ")
	flags.Func("as", "decide as this `CARD` would: "+cards+" (default: $VKATTN_AS)", func(text string) error {
		*p = strings.ToLower(strings.TrimSpace(text))
		if !slices.Contains(engine.Cards(), *p) {
			return errors.New("want one of " + cards)
		}
		return nil
	})
}
