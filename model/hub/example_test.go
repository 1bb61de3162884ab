package hub_test

import (
	"context"
	"fmt"
	"log"

	"github.com/vkattn/vkattn/model/hub"
)

func ExampleResolve() {
	dir, err := hub.Resolve(context.Background(), "HuggingFaceTB/SmolLM2-135M-Instruct", hub.Options{
		Progress: func(file string, done, total int64) { fmt.Printf("\r%s: %d of %d bytes", file, done, total) },
	})
	if err != nil {
		log.Fatal(err)
	}
	files, err := hub.WeightFiles(dir)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(files)
}
