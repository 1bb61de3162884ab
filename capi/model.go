//go:build capi

package main

// #include "bridge.h"
import "C"

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strings"
	"unsafe"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/model"
	"github.com/vkattn/vkattn/model/tokenizer"
)

// A loadedModel is weights with the one generator that serves their conversations.
type loadedModel struct {
	weights   *model.Model
	generator *model.Generator
}

func (loadedModel) kind() string   { return "a model" }
func (m loadedModel) Close() error { return errors.Join(m.generator.Close(), m.weights.Close()) }

type conversation struct {
	*model.Conversation
	model C.vkattn_model
}

func (conversation) kind() string { return "a conversation" }

var quantizations = map[C.vkattn_quantization]model.Quantization{
	C.VKATTN_QUANTIZATION_NONE: 0,
	C.VKATTN_QUANTIZATION_Q8_0: model.Q8_0,
	C.VKATTN_QUANTIZATION_Q4_0: model.Q4_0,
}

//export vkattn_model_load
func vkattn_model_load(owner C.vkattn_device, path *C.const_char, config *C.const_model_config, out *C.vkattn_model) C.vkattn_result {
	return create(out, func() (object, C.vkattn_handle, error) {
		loaded, err := load(lookUp[device](owner, "device").Device, text(path, "path"), optionalInput(config, "config"))
		return loaded, owner, err
	})
}

func load(dev *engine.Device, path string, c *C.vkattn_model_config) (loadedModel, error) {
	options := model.Options{
		Quantize:  enum(quantizations, c.quantize, "quantize"),
		Precision: enum(precisions, c.precision, "precision"),
		Generator: model.GeneratorConfig{
			CacheType:  cacheType(c.key_type, c.value_type),
			BlockSize:  int(c.block_size),
			Blocks:     int(c.blocks),
			Bytes:      int64(c.bytes),
			HostBytes:  int64(c.host_bytes),
			StepTokens: int(c.step_tokens),
		},
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	progress, user := word(&c.progress), word(&c.user)
	if progress != 0 {
		options.Progress = model.ProgressFunc(func(done, total int64) {
			if C.call_progress(progress, user, C.int64_t(done), C.int64_t(total)) != 0 {
				cancel()
			}
		})
	}

	words, err := tokenizer.Load(cmp.Or(optionalText(c.tokenizer), path))
	if err != nil {
		return loadedModel{}, err
	}
	options.Generator.Tokenizer = words
	weights, err := model.Load(ctx, dev, path, options)
	if err != nil {
		return loadedModel{}, err
	}
	if ctx.Err() != nil { // at the last call of progress
		return loadedModel{}, errors.Join(ctx.Err(), weights.Close())
	}
	generator, err := weights.NewGenerator(options.Generator)
	if err != nil {
		return loadedModel{}, errors.Join(err, weights.Close())
	}
	return loadedModel{weights, generator}, nil
}

// A message is a [tokenizer.Message] with the names that JSON gives it.
type message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

// fromJSON decodes a field, which may be NULL.
func fromJSON[T any](field *C.char, name string) (value T) {
	source := optionalText(field)
	if source == "" {
		return value
	}
	decoder := json.NewDecoder(strings.NewReader(source))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&value)
	if err != nil {
		refuse(engine.ErrInvalid, "%s: %v", name, err)
	}
	if strings.TrimSpace(source[decoder.InputOffset():]) != "" {
		refuse(engine.ErrInvalid, "%s goes on after its JSON", name)
	}
	return value
}

//export vkattn_conversation_create
func vkattn_conversation_create(owner C.vkattn_model, config *C.const_conversation_config, out *C.vkattn_conversation) C.vkattn_result {
	return create(out, func() (object, C.vkattn_handle, error) {
		m, c := lookUp[loadedModel](owner, "model"), optionalInput(config, "config")
		settings := model.ConversationConfig{System: optionalText(c.system), Context: int(c.context), Vars: map[string]any{}}
		for _, said := range fromJSON[[]message](c.history, "history") {
			settings.History = append(settings.History, tokenizer.Message(said))
		}
		for name, value := range fromJSON[map[string]json.RawMessage](c.variables, "variables") {
			settings.Vars[name] = value
		}
		made, err := m.generator.NewConversation(settings)
		return conversation{made, owner}, owner, err
	})
}

//export vkattn_conversation_prefill
func vkattn_conversation_prefill(handle C.vkattn_conversation) C.vkattn_result {
	return call(func() error { return lookUp[conversation](handle, "conversation").Prefill(context.Background()) })
}

//export vkattn_conversation_fork
func vkattn_conversation_fork(handle C.vkattn_conversation, out *C.vkattn_conversation) C.vkattn_result {
	return create(out, func() (object, C.vkattn_handle, error) {
		c := lookUp[conversation](handle, "conversation")
		fork, err := c.Fork()
		return conversation{fork, c.model}, c.model, err
	})
}

//export vkattn_conversation_undo
func vkattn_conversation_undo(handle C.vkattn_conversation) C.vkattn_result {
	return call(func() error {
		if !lookUp[conversation](handle, "conversation").Undo() {
			refuse(engine.ErrInvalid, "the conversation has no turn to undo")
		}
		return nil
	})
}

//export vkattn_conversation_messages
func vkattn_conversation_messages(handle C.vkattn_conversation, out *C.char, capacity C.size_t, length *C.size_t) C.vkattn_result {
	return call(func() error {
		messages := []message{}
		for _, said := range lookUp[conversation](handle, "conversation").Messages() {
			messages = append(messages, message(said))
		}
		encoded, err := json.Marshal(messages)
		if err != nil {
			return err
		}
		*required(length, "length") = C.size_t(len(encoded))
		encoded = append(encoded, 0)
		copy(memory(unsafe.Pointer(out), capacity, int64(len(encoded)), "json"), encoded)
		return nil
	})
}

//export vkattn_conversation_save
func vkattn_conversation_save(handle C.vkattn_conversation, path *C.const_char) C.vkattn_result {
	return call(func() error {
		return lookUp[conversation](handle, "conversation").SaveFile(context.Background(), text(path, "path"))
	})
}

//export vkattn_conversation_restore
func vkattn_conversation_restore(owner C.vkattn_model, path *C.const_char, out *C.vkattn_conversation) C.vkattn_result {
	return create(out, func() (object, C.vkattn_handle, error) {
		made, err := lookUp[loadedModel](owner, "model").generator.RestoreConversationFile(context.Background(), text(path, "path"))
		return conversation{made, owner}, owner, err
	})
}
