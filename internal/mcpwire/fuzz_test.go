package mcpwire

import (
	"bytes"
	"encoding/json"
	"testing"
)

func FuzzAResultKeepsItsBytesAndReadsTheSameOnceWritten(f *testing.F) {
	for _, raw := range []string{
		`{"content":[{"type":"text","text":"a"},{"type":"video","n":9007199254740993}],"isError":true}`,
		`{"structuredContent":{"a":1.10}}`, `{"content":[7,null]}`, `{"content":"text"}`, `{"structuredContent":null}`, `[]`,
	} {
		f.Add([]byte(raw))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		result, ok := Read(raw)
		if !ok {
			return
		}
		for _, part := range append(result.Content, result.Structured) {
			if !bytes.Contains(raw, part) {
				t.Fatalf("%s is not as the server wrote it", part)
			}
		}
		written, err := json.Marshal(result)
		again, ok := Read(written)
		if err != nil || !ok || again.Text() != result.Text() || again.IsError != result.IsError || again.Standard() != result.Standard() {
			t.Fatalf("it reads otherwise as %s, %v", written, err)
		}
		if echo := (Result{Content: []json.RawMessage{TextBlock(result.Text())}}); echo.Text() != result.Text() || !echo.Standard() {
			t.Fatalf("its text became %q", echo.Text())
		}
	})
}
