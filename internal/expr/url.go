package expr

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// URL is a template whose scheme and host are fixed.
type URL struct {
	// Origin is the scheme and host.
	Origin      string
	path, query Template
	whole       Template
}

// ParseURL reads a URL template. Its errors leave the URL out, since a variable may hold a secret.
func ParseURL(source string, env Env) (*URL, error) {
	t, err := Parse(source, env, RequestNames...)
	if err != nil {
		return nil, err
	}
	var start string
	if len(t) > 0 {
		start = t[0].Text
	}
	scheme, rest, _ := strings.Cut(start, "://")
	if scheme = strings.ToLower(scheme); scheme != "http" && scheme != "https" {
		return nil, errors.New("must start with https:// or http://, written out or from a ${VARIABLE}")
	}
	if len(t) > 1 && !strings.ContainsAny(rest, "/?") {
		return nil, errors.New("a placeholder cannot be part of the host; put it after the first / or ?")
	}

	u := &URL{whole: t}
	var sample strings.Builder
	for _, p := range t {
		sample.WriteString(p.Text)
		if p.Name != "" {
			sample.WriteString("x")
		}
		before, after, startsQuery := strings.Cut(p.Text, "?")
		switch {
		case u.query != nil:
			u.query = append(u.query, p)
		case startsQuery:
			u.path, u.query = u.path.withText(before), Template{}.withText("?"+after)
		case p.Optional:
			return nil, fmt.Errorf("{%s?} cannot be optional in a path; remove the ?", p.Name)
		default:
			u.path = append(u.path, p)
		}
	}
	parsed, err := url.Parse(sample.String())
	// Go would quietly encode the whole path again, turning a value's %2F into a slash.
	if err != nil || parsed.Hostname() == "" || strings.ContainsFunc(sample.String(), needsEncoding) {
		return nil, errors.New("is not a valid URL; check the host, and percent-encode spaces, # and other special characters")
	}
	u.Origin = scheme + "://" + strings.ToLower(parsed.Host)
	return u, nil
}

func needsEncoding(r rune) bool {
	return r <= ' ' || r > '~' || strings.ContainsRune("#\"<>\\^`{|}", r)
}

// Placeholders returns the placeholders of the path and the query.
func (u *URL) Placeholders() []Part { return append(u.path.Placeholders(), u.query.Placeholders()...) }

// Render returns the URL with each value confined to its path segment or query parameter.
func (u *URL) Render(s *Scope) (string, error) {
	path, err := u.path.render(s, func(p Part, value string) (string, error) {
		// Escaping alone is not enough: proxies decode %2F and %2E, then resolve the dots.
		pieces := strings.FieldsFunc(value, func(r rune) bool { return r == '/' || r == '\\' })
		if len(pieces) == 0 || slices.Contains(pieces, ".") || slices.Contains(pieces, "..") {
			return "", fmt.Errorf("%s is empty or has a dot segment, so it would not stay in its place in the URL", p.Name)
		}
		return escape(value), nil
	})
	if err != nil {
		return "", err
	}
	rest := u.query
	if s != nil && s.Shown {
		path, rest = "", u.whole // a variable may span both
	}
	query, err := rest.render(s, func(_ Part, value string) (string, error) { return escape(value), nil })
	return path + query, err
}

func escape(value string) string { return strings.ReplaceAll(url.QueryEscape(value), "+", "%20") }
