package tokenizer

import (
	"encoding/json"
	"fmt"
	"slices"
	"unicode/utf8"
)

// unknownPenalty is how far below the rarest token an unknown character scores.
const unknownPenalty = 10

// unigram cuts a word into the tokens whose log probabilities have the highest sum.
type unigram struct {
	vocab        map[string]int32
	index        trie
	scores       []float64
	bytes        byteTokens
	unknown      int32 // -1 if there is no unknown token
	unknownScore float64
}

func newUnigram(s *modelSpec) (model, map[string]int32, error) {
	var entries [][2]any
	if err := json.Unmarshal(s.Vocab, &entries); err != nil || len(entries) == 0 {
		return nil, nil, fmt.Errorf("the Unigram vocab %.40q is not a list of tokens with scores", s.Vocab)
	}
	m := &unigram{vocab: make(map[string]int32, len(entries)), scores: make([]float64, len(entries)), unknown: -1}
	for id, entry := range entries {
		token, isToken := entry[0].(string)
		score, isScore := entry[1].(float64)
		if !isToken || !isScore {
			return nil, nil, fmt.Errorf("entry %d of the Unigram vocab, %v, is not a token with a score", id, entry)
		}
		m.vocab[token], m.scores[id] = int32(id), score
		m.index.set(token, int32(id))
	}
	if s.UnkID != nil {
		if m.unknown = *s.UnkID; m.unknown < 0 || int(m.unknown) >= len(entries) {
			return nil, nil, fmt.Errorf("unk_id %d is outside the vocab of %d tokens", m.unknown, len(entries))
		}
	}
	m.unknownScore = slices.Min(m.scores) - unknownPenalty
	m.bytes = newByteTokens(m.vocab, s.ByteFallback)
	return m, m.vocab, nil
}

// path is the best way found to reach a position: its score and its last token.
type path struct {
	score  float64
	length int32 // of the last token in bytes; 0 until the position is reached
	id     int32
}

// bestPaths runs Viterbi's algorithm over the byte positions of word. The first of equal paths wins.
func (m *unigram) bestPaths(word string) []path {
	paths := make([]path, len(word)+1)
	for at, r := range word {
		offer := func(length int, id int32, score float64) {
			if end := &paths[at+length]; end.length == 0 || paths[at].score+score > end.score {
				*end = path{paths[at].score + score, int32(length), id}
			}
		}
		known := false
		for length, id := range m.index.prefixes(word[at:]) {
			offer(length, id, m.scores[id])
			known = known || length == utf8.RuneLen(r)
		}
		if !known {
			offer(utf8.RuneLen(r), m.unknown, m.unknownScore)
		}
	}
	return paths
}

func (m *unigram) appendIDs(ids []int32, word string) ([]int32, error) {
	paths, first := m.bestPaths(word), len(ids)
	for end := len(word); end > 0; {
		id, start := paths[end].id, end-int(paths[end].length)
		if id != m.unknown {
			ids, end = append(ids, id), start
			continue
		}
		if id < 0 {
			return nil, fmt.Errorf("%w: the vocabulary has neither %q nor an unknown token", ErrText, word[start:end])
		}
		for start > 0 && paths[start].id == m.unknown {
			start -= int(paths[start].length)
		}
		from := len(ids)
		ids = m.appendUnknown(ids, word[start:end])
		slices.Reverse(ids[from:])
		end = start
	}
	slices.Reverse(ids[first:]) // the path was walked from its end
	return ids, nil
}

// appendUnknown encodes a run of unknown characters.
func (m *unigram) appendUnknown(ids []int32, run string) []int32 {
	if id, ok := m.vocab[run]; ok {
		return append(ids, id)
	}
	if spelled, ok := m.bytes.appendIDs(ids, run); ok {
		return spelled
	}
	return append(ids, m.unknown)
}
