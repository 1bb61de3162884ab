package tokenizer

// EndToken returns the id of the tokenizer's eos_token, which ends a turn in a chat.
// A model's own config may name another, or none.
func (t *Tokenizer) EndToken() (id int32, ok bool) {
	token, ok := t.chat.tokens["eos_token"]
	if !ok {
		return 0, false
	}
	return t.ID(token)
}
