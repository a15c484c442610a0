package console

import (
	"net/url"
	"path"
	"slices"
	"strings"
)

// link is the address of a page, with pairs of names and values. An empty value is left out.
func link(page string, pairs ...string) string { return amend(&url.URL{Path: root + page}, pairs...) }

// amend returns an address with some values of its query replaced.
func amend(u *url.URL, pairs ...string) string {
	query := u.Query()
	for pair := range slices.Chunk(pairs, 2) {
		if query.Set(pair[0], pair[1]); pair[1] == "" {
			query.Del(pair[0])
		}
	}
	return (&url.URL{Path: u.Path, RawQuery: query.Encode()}).String()
}

// local reads an address that a form or a link gave. Anything outside the console becomes its root.
func local(address string) *url.URL {
	u, err := url.Parse(address)
	if err != nil || !strings.HasPrefix(path.Clean(u.Path), root) || strings.Contains(u.Path, `\`) {
		return &url.URL{Path: root}
	}
	return &url.URL{Path: path.Clean(u.Path), RawQuery: u.RawQuery}
}
