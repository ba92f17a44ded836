package manual

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	repository = os.DirFS("../..")

	codeBlock = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	link      = regexp.MustCompile(`\]\(([^)#\s]*)(?:#([^)\s]+))?\)`)
	heading   = regexp.MustCompile(`(?m)^#+ (.*)$`)
	// GitHub leaves these out of a heading's anchor.
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
	// A listing is a code block under a comment that names its file: <!-- from: PATH -->
	listing     = regexp.MustCompile("(?s)<!-- from: (\\S+) -->\n```\\w*\n(.*?)```")
	indentation = regexp.MustCompile(`(?m)^\t+`)
)

func read(t *testing.T, name string) string {
	text, err := fs.ReadFile(repository, name)
	require.NoError(t, err)
	return string(text)
}

func glob(t *testing.T, patterns ...string) (names []string) {
	for _, pattern := range patterns {
		matches, err := fs.Glob(repository, pattern)
		require.NoError(t, err)
		require.NotEmpty(t, matches, pattern)
		names = append(names, matches...)
	}
	return names
}

func pages(t *testing.T) []string { return glob(t, "*.md", "*/*.md", "*/*/*.md") }

func prose(t *testing.T, page string) string { return codeBlock.ReplaceAllString(read(t, page), "") }

func anchors(t *testing.T, page string) (all []string) {
	for _, match := range heading.FindAllStringSubmatch(prose(t, page), -1) {
		all = append(all, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return all
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	for _, page := range pages(t) {
		for _, match := range link.FindAllStringSubmatch(prose(t, page), -1) {
			file, anchor := match[1], match[2]
			if strings.Contains(file, "://") {
				continue
			}
			target := page
			if file != "" {
				target = path.Join(path.Dir(page), file)
			}
			_, err := fs.Stat(repository, target)
			if assert.NoError(t, err, "a link in %s", page) && anchor != "" {
				assert.Contains(t, anchors(t, target), anchor, "a link from %s to %s", page, target)
			}
		}
	}
}

func TestTheREADMEListsEveryPage(t *testing.T) {
	readme := read(t, "README.md")
	for _, page := range glob(t, "docs/*.md") {
		assert.Contains(t, readme, "]("+page+")")
	}
}

func TestListingsAreCopiedFromCompiledCode(t *testing.T) {
	unindented := func(code string) string { return indentation.ReplaceAllString(code, "") }
	for _, page := range pages(t) {
		for _, match := range listing.FindAllStringSubmatch(read(t, page), -1) {
			file, code := match[1], match[2]
			assert.Contains(t, unindented(read(t, file)), unindented(code), "a listing in %s differs from %s", page, file)
		}
	}
}

func TestTheTutorialShowsAllOfItsCode(t *testing.T) {
	shown := map[string]string{}
	for _, match := range listing.FindAllStringSubmatch(read(t, "docs/tutorial.md"), -1) {
		shown[match[1]] = match[2]
	}
	for _, file := range glob(t, "examples/controller/tutorial/*.go") {
		assert.Equal(t, read(t, file), shown[file], file)
	}
}
