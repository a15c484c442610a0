package stream

import (
	"net/url"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/semel-dev/semel/schemas"
)

func FuzzAnyNameIsOneLiteralTokenThatNoOtherNameShares(f *testing.F) {
	for _, name := range []string{"acme", "acme.eu *", ">", "%2E", "鍵\r\n", "\xff", "a\u0161"} {
		f.Add(name, name)
	}
	f.Fuzz(func(t *testing.T, tenant, tool string) {
		if tenant == "" || tool == "" {
			t.Skip()
		}
		subject := ResultSubject(tenant, tool, schemas.Committed)
		tokens := strings.Split(subject, ".")
		if len(tokens) != 5 || !server.IsValidPublishSubject(subject) {
			t.Fatalf("the subject is %q", subject)
		}
		for i, name := range []string{tenant, tool} {
			if back, err := url.PathUnescape(tokens[2+i]); err != nil || back != name {
				t.Fatalf("%q reads back as %q", subject, back)
			}
		}
	})
}
