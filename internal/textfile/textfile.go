// Package textfile reads configuration files as editors on any system save them.
package textfile

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxSize is far above Kuryr's fully commented sample, which has some 50 kB.
const maxSize = 4 << 20

// ErrTooLarge is the error for text that cannot be a configuration file.
var ErrTooLarge = fmt.Errorf("the file is larger than %d MiB", maxSize>>20)

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// Read returns the text as UTF-8, with no byte-order mark and with \n as line end.
func Read(r io.Reader) (string, error) {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), maxSize+1))
	if err != nil {
		return "", err
	}
	if len(data) > maxSize {
		return "", ErrTooLarge
	}
	return lineEnds.Replace(string(data)), nil
}

// Load is [Read] for a path, which its errors name.
func Load(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := Read(file)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return text, nil
}
