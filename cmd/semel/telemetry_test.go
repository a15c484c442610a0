package main

import (
	"encoding/hex"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"

	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/schemas"
)

func TestSpansJoinTheCallersTraceAndLogsNameTheIntent(t *testing.T) {
	const trace, parent = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
	exports := make(chan string, 10)
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		exports <- string(body)
	}))
	t.Cleanup(collector.Close)
	s := newSite(t, LoseReply, "", "OTEL_EXPORTER_OTLP_ENDPOINT="+collector.URL, "SEMEL_LOG_FORMAT=json")
	in := s.Post("/v1/intents", `{"tool":"refund","key":"k","args":{"note":"private words"}}`, "traceparent", "00-"+trace+"-"+parent+"-01")
	s.Await(in.ID, schemas.Unknown)
	Equal(t, "stop", s.signal(syscall.SIGTERM), nil)

	sent := strings.Split(s.provider.Requests()[0].Header.Get("traceparent"), "-")
	Equal(t, "the tool gets the trace, under Semel's span", sent[1] == trace && sent[2] != parent, true)
	export := Receive(t, exports)
	raw := func(id string) string { return string(Must(hex.DecodeString(id))(t)) }
	Contains(t, export, raw(trace), raw(parent), raw(sent[2]), "call refund", in.ID, "unanswered")
	Contains(t, s.printed(), `"msg":"an unknown intent needs a person","intent":"`+in.ID, trace)
	Equal(t, "arguments", strings.Contains(export+s.printed(), "private words"), false)
}
