package model_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/model"
)

func TestMemoryThatNothingBacksIsNotAskedFor(t *testing.T) {
	assert.False(t, model.DriverGives(enginetest.Device(t), 1<<46))
}
