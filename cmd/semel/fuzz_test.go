package main

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/spf13/cobra"

	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/schemas"
)

func FuzzAFileOfOutcomesKeepsEveryKeyOrNamesItself(f *testing.F) {
	for _, text := range []string{"k", ` a "key", odd `, "two\nlines", "鍵;\t", "\ufeffid,Outcome\r\n1,Failed\r\n\r\n2,\r\n", "key,outcome\n\"a", "key,key,outcome"} {
		f.Add(text)
	}
	path := filepath.Join(f.TempDir(), "outcomes.csv")
	f.Fuzz(func(t *testing.T, text string) {
		Equal(t, "write", os.WriteFile(path, []byte(text), 0o600), nil)
		if file, err := readOutcomes(path, ","); err != nil {
			Contains(t, err.Error(), path)
		} else {
			Equal(t, "line numbers", len(file.lines), len(file.settlements))
		}

		if !utf8.ValidString(text) || strings.ContainsAny(text, "\x00\r") {
			return
		}
		for separator, comma := range map[string]rune{",": ',', ";": ';', "tab": '\t'} {
			saved := bytes.NewBufferString("\ufeff")
			rows := csv.NewWriter(saved)
			rows.Comma, rows.UseCRLF = comma, true
			Equal(t, "write", rows.WriteAll([][]string{{"Note", "Key", "Note", "Outcome"}, {text, text, "", "Retry"}}), nil)
			Equal(t, "write", os.WriteFile(path, saved.Bytes(), 0o600), nil)
			got := Must(readOutcomes(path, separator))(t).settlements
			Equal(t, "the outcomes", fmt.Sprintln(len(got), got[0].Key, got[0].Outcome), fmt.Sprintln(1, text, schemas.ResolveRetry))
		}
	})
}

func FuzzEveryLineOfAFileOfIntentsIsSentOrReportedOnce(f *testing.F) {
	for _, text := range []string{"{}\n\n{\"a\":1}\r\n", "\ufeff{}\n\ufeff{}", "{},{}\n{\n}", "[{}]", "{\"a\":\"\xe9\"}", " \n\t", "{}]}"} {
		f.Add(text)
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var batch struct{ Intents []json.RawMessage }
		if json.NewDecoder(r.Body).Decode(&batch) == nil {
			fmt.Fprintf(w, `{"intents":[%s]}`, strings.TrimSuffix(strings.Repeat(`{"id":"i"},`, len(batch.Intents)), ","))
		}
	}))
	defer server.Close()
	f.Fuzz(func(t *testing.T, text string) {
		cmd := &cobra.Command{}
		u := &upload{cmd: cmd, client: newClient(cmd.Flags())}
		cmd.SetContext(t.Context())
		cmd.SetErr(io.Discard)
		Equal(t, "flags", cmd.ParseFlags([]string{"--url", server.URL, "--token", "t"}), nil)
		Equal(t, "error", u.read(strings.NewReader(text)), nil)
		var objects, others int
		for line := range strings.Lines(text) {
			if line = strings.TrimSpace(strings.TrimPrefix(line, "\ufeff")); strings.HasPrefix(line, "{") && json.Valid([]byte(line)) {
				objects++
			} else if line != "" {
				others++
			}
		}
		Equal(t, "accepted and refused", [2]int{u.accepted, u.refused}, [2]int{objects, others})
	})
}
