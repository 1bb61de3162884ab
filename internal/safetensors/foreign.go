package safetensors

import (
	"bytes"
	"encoding/binary"
	"strings"
	"unicode"
)

// sniffBytes is how much of a file is enough to tell its format.
const sniffBytes = 1024

const (
	torchFile = "a torch.save file; load it in PyTorch and save it with safetensors.torch.save_file"
	numpyCure = "; load it in NumPy and save it with safetensors.numpy.save_file"
)

// foreignKind says what a file that begins with start is, and what to do about
// it. It returns "" for a format it does not know.
func foreignKind(start []byte) string {
	begins := func(signature string) bool { return bytes.HasPrefix(start, []byte(signature)) }
	switch {
	case begins("PK\x03\x04"):
		return zipKind(start)
	case begins("\x80") && bytes.Contains(start, []byte("\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19")):
		return torchFile // the older form: a pickle of PyTorch's magic number
	case len(start) > lengthBytes && start[0] == 0x80 && start[1] >= 2 && start[1] <= 5:
		return "a Python pickle; load it in Python and save it with safetensors.torch.save_file"
	case begins("\x93NUMPY"):
		return "a NumPy .npy file" + numpyCure
	case begins("GGUF"):
		return "a GGUF file; use the model's safetensors weights"
	case begins("\x89HDF"):
		return "an HDF5 file; use the model's safetensors weights"
	case begins("\x1f\x8b\x08"):
		return "compressed with gzip; unpack it with gunzip"
	case begins("\x28\xb5\x2f\xfd"):
		return "compressed with zstd; unpack it with unzstd"
	case begins("version https://git-lfs"):
		return "a Git LFS pointer; fetch the real file with git lfs pull"
	case len(start) > lengthBytes:
		return textKind(string(start))
	}
	return ""
}

// zipKind tells archives apart by the name of their first member.
func zipKind(start []byte) string {
	const nameLengthAt, nameAt = 26, 30
	var name string
	if len(start) >= nameAt {
		length := int(binary.LittleEndian.Uint16(start[nameLengthAt:]))
		name = string(start[nameAt:min(nameAt+length, len(start))])
	}
	switch {
	case strings.HasSuffix(name, ".npy"):
		return "a NumPy .npz archive" + numpyCure
	case strings.HasSuffix(name, "data.pkl"):
		return torchFile
	}
	return "a zip archive; unpack it first"
}

func textKind(start string) string {
	if strings.ContainsFunc(start, func(r rune) bool { return unicode.IsControl(r) && !unicode.IsSpace(r) }) {
		return ""
	}
	text := strings.ToLower(strings.TrimLeft(start, "\ufeff \t\r\n"))
	switch {
	case strings.HasPrefix(text, "<!doctype html"), strings.HasPrefix(text, "<html"):
		return "an HTML page; download the raw file, not the page about it"
	case strings.HasPrefix(text, "{"):
		return "a JSON file; name a .safetensors file"
	}
	return "a text file"
}
