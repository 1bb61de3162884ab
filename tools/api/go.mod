module github.com/vkattn/vkattn/tools/api

go 1.26.8

require (
	github.com/stretchr/testify v1.12.1
	golang.org/x/exp v0.0.0-20261211212107-2c960c75c82f
	golang.org/x/tools v0.54.0
)

require (
	go.yaml.in/yaml/v3 v3.0.5 // indirect
	golang.org/x/mod v0.44.0 // indirect
	golang.org/x/sync v0.25.0 // indirect
)
