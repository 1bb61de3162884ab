package model

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"

	"github.com/vkattn/vkattn/internal/atomicfile"
	"github.com/vkattn/vkattn/model/internal/network"
	"github.com/vkattn/vkattn/model/tokenizer"
	"github.com/vkattn/vkattn/paged"
)

// A saved conversation is a fileStart in little-endian order, the JSON of a transcript, and,
// if that has ids, their sequence as package paged saves it, which names the weights.
const (
	conversationMagic   = "VKATTALK"
	conversationVersion = 1
	maxTranscriptBytes  = 256 << 20
)

type fileStart struct {
	Magic   [len(conversationMagic)]byte
	Version uint32
	// The size and the CRC-32 of the transcript.
	Bytes, Checksum uint32
}

type transcript struct {
	Context  int                        `json:"context"`
	Vars     map[string]json.RawMessage `json:"vars"`
	Messages []savedMessage             `json:"messages"`
	IDs      []int32                    `json:"ids"`
}

type savedMessage struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

// Save writes the conversation whole: its settings, its messages, and their keys and values.
// It first does what [Conversation.Prefill] does. A turn that starts meanwhile waits for it.
func (c *Conversation) Save(ctx context.Context, w io.Writer) error {
	if w == nil {
		return invalid("the writer is nil")
	}
	return c.withCache(ctx, func(messages []tokenizer.Message) error {
		t := transcript{Context: c.context, Vars: c.vars, IDs: c.keeper.ids}
		for _, m := range messages {
			t.Messages = append(t.Messages, savedMessage(m))
		}
		err := t.write(w)
		if err != nil || len(t.IDs) == 0 {
			return err
		}
		return c.keeper.seq.Save(ctx, w)
	})
}

// SaveFile is [Conversation.Save] to a file. If it fails, an earlier file at path is left as it was.
func (c *Conversation) SaveFile(ctx context.Context, path string) error {
	return atomicfile.Write(path, func(w io.Writer) error { return c.Save(ctx, w) })
}

func (t *transcript) write(w io.Writer) error {
	data, err := json.Marshal(t)
	if err != nil {
		return err
	}
	if len(data) > maxTranscriptBytes {
		return invalid("the messages take %d bytes, and a file holds at most %d", len(data), maxTranscriptBytes)
	}
	start := fileStart{Version: conversationVersion, Bytes: uint32(len(data)), Checksum: crc32.ChecksumIEEE(data)}
	copy(start.Magic[:], conversationMagic)
	err = binary.Write(w, binary.LittleEndian, start)
	if err == nil {
		_, err = w.Write(data)
	}
	return err
}

// RestoreConversation reads a saved conversation, which then goes on with nothing computed again.
// It checks all the data before it takes a block. Damage is [paged.ErrDamaged], a newer format
// [paged.ErrVersion], and other weights or another cache type [paged.ErrMismatch].
func (g *Generator) RestoreConversation(ctx context.Context, r io.ReadSeeker) (*Conversation, error) {
	if r == nil {
		return nil, invalid("the reader is nil")
	}
	t, err := readTranscript(r)
	if err != nil {
		return nil, err
	}
	var messages []tokenizer.Message
	for _, m := range t.Messages {
		messages = append(messages, tokenizer.Message(m))
	}
	c := g.newConversation(messages, t.Context, t.Vars)
	err = c.check()
	if err == nil && len(t.IDs) > 0 {
		err = c.restoreSequence(ctx, r, t.IDs)
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}

// RestoreConversationFile is [Generator.RestoreConversation] from a file that holds nothing else.
func (g *Generator) RestoreConversationFile(ctx context.Context, path string) (*Conversation, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("model: restoring a conversation: %w", err)
	}
	defer func() { _ = f.Close() }() // it was only read
	c, err := g.RestoreConversation(ctx, f)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	more, _ := f.Read(make([]byte, 1))
	if more > 0 {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, damaged("more data follows the conversation")), c.Close())
	}
	return c, nil
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: "+format, append([]any{paged.ErrDamaged}, args...)...)
}

func readTranscript(r io.Reader) (t transcript, err error) {
	var start fileStart
	err = binary.Read(r, binary.LittleEndian, &start)
	cutShort := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
	switch {
	case err != nil && !cutShort:
		return t, err
	case cutShort || string(start.Magic[:]) != conversationMagic:
		return t, damaged("it does not start as a saved conversation does")
	case start.Version != conversationVersion:
		return t, fmt.Errorf("%w: the conversation's is %d, and this release reads %d", paged.ErrVersion, start.Version, conversationVersion)
	case start.Bytes > maxTranscriptBytes:
		return t, damaged("the conversation's messages claim %d bytes", start.Bytes)
	}

	var data bytes.Buffer
	_, err = io.CopyN(&data, r, int64(start.Bytes))
	switch {
	case errors.Is(err, io.EOF):
		return t, damaged("the conversation's messages are cut short")
	case err != nil:
		return t, err
	case crc32.ChecksumIEEE(data.Bytes()) != start.Checksum:
		return t, damaged("the conversation's messages fail their checksum")
	}
	if err := json.Unmarshal(data.Bytes(), &t); err != nil {
		return t, damaged("the conversation's messages: %w", err)
	}
	return t, nil
}

// restoreSequence gives the keeper the saved sequence of ids. Idle conversations make room for it.
func (c *Conversation) restoreSequence(ctx context.Context, r io.ReadSeeker, ids []int32) error {
	start, err := r.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}
	k := c.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	k.list(true) // so that a request which needs these blocks waits, rather than fails
	var seq *network.Sequence
	for evictions := 1; ; evictions *= 2 { // each try reads all the data
		seq, err = network.Restore(ctx, c.generator.cache, r)
		if !errors.Is(err, paged.ErrOutOfBlocks) || !k.all.evict() {
			break
		}
		for range evictions - 1 {
			k.all.evict()
		}
		_, err = r.Seek(start, io.SeekStart)
		if err != nil {
			break
		}
	}
	k.set(seq, ids)
	if err == nil && seq.Len() != len(ids) {
		err = damaged("the conversation has %d ids for %d tokens", len(ids), seq.Len())
	}
	if err != nil {
		k.clear()
	}
	return err
}
