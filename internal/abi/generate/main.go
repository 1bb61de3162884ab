// Command generate writes the GLSL includes of package abi into the folder that it is given.
package main

import (
	"log"
	"os"
	"path/filepath"

	"github.com/vkattn/vkattn/internal/abi"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: generate FOLDER")
	}
	for name, text := range abi.Files() {
		if err := os.WriteFile(filepath.Join(os.Args[1], name), []byte(text), 0o644); err != nil {
			log.Fatal(err)
		}
	}
}
