package console

import (
	"path"
	"strings"
	"testing"
)

func FuzzASignInLeadsOnlyIntoTheConsole(f *testing.F) {
	for _, next := range []string{"/console/inbox?tool=a", "//other.example/console/", "https://other.example/console/", `/console/../\other.example`, "/console/%2e%2e//a", "", "%"} {
		f.Add(next)
	}
	f.Fuzz(func(t *testing.T, next string) {
		to := local(next).String()
		place, _, _ := strings.Cut(to, "?")
		if cleaned := path.Clean(place); !strings.HasPrefix(to, root) || strings.HasPrefix(cleaned, `/\`) || strings.ContainsAny(to, "\r\n") {
			t.Fatalf("it leads to %q", to)
		}
	})
}
