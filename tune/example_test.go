package tune_test

import (
	"context"
	"fmt"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/tune"
)

func ExampleRun() {
	dev, err := engine.Open(engine.Options{})
	if err != nil {
		panic(err)
	}
	defer dev.Close() //nolint:errcheck // it reports only validation messages

	result, err := tune.Run(context.Background(), dev, attention.Config{QHeads: 2, KVHeads: 1, HeadDim: 8}, tune.Options{Keys: 64})
	if err != nil {
		panic(err)
	}
	fmt.Println(result.Decode.Tuned <= result.Decode.Default)
	// Output: true
}
