package main

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/semel-dev/semel/internal/payload"
	"github.com/semel-dev/semel/schemas"
)

// outcomes is a file of them. lines has the line of each, and blank counts the lines that have none yet.
type outcomes struct {
	settlements []schemas.Settlement
	lines       []int
	blank       int
}

// readOutcomes refuses the whole file for one line that it cannot read. Columns that it does not know are ignored.
func readOutcomes(name, separator string) (file outcomes, err error) {
	text, err := readText(name, schemas.MaxBatchBytes)
	if err != nil {
		return file, err
	} else if len(text) > schemas.MaxBatchBytes {
		return file, fmt.Errorf("%s is larger than the limit of %s; split it", name, payload.Size(schemas.MaxBatchBytes))
	} else if !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
		return file, fmt.Errorf("%s is not UTF-8; save it as CSV UTF-8", name)
	}
	rows := csv.NewReader(strings.NewReader(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text))))
	if rows.Comma = map[string]rune{",": ',', ";": ';', "tab": '\t'}[separator]; rows.Comma == 0 {
		return file, usage(`--separator must be ",", ";" or tab`)
	}
	rows.FieldsPerRecord, rows.TrimLeadingSpace = -1, rows.Comma != '\t'
	var header []string
	for {
		row, err := rows.Read()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return file, fmt.Errorf("%s: %w; quote a value that holds a quote, and check --separator", name, err)
		}
		if line, _ := rows.FieldPos(0); strings.TrimSpace(strings.Join(row, "")) == "" {
			continue
		} else if header == nil {
			header, err = readHeader(row)
		} else {
			err = file.add(header, row, line)
		}
		if line, _ := rows.FieldPos(0); err != nil {
			return file, fmt.Errorf("%s:%d: %w", name, line, err)
		}
	}
	if len(file.settlements) == 0 {
		return file, fmt.Errorf("%s has no line with an outcome", name)
	}
	return file, nil
}

var outcomeColumns = []string{"id", "provider_key", "key", "tenant", "outcome", "reason", "revision", "result"}

func readHeader(row []string) (header []string, err error) {
	for _, name := range row {
		if name = strings.ReplaceAll(strings.ToLower(strings.TrimSpace(name)), " ", "_"); slices.Contains(outcomeColumns, name) && slices.Contains(header, name) {
			return nil, fmt.Errorf("two columns are named %q; remove one", name)
		}
		header = append(header, name)
	}
	has := func(name string) bool { return slices.Contains(header, name) }
	if !has("outcome") || !has("id") && !has("provider_key") && !has("key") {
		return nil, errors.New("the first line must name the columns: outcome, and id, provider_key or key. If semicolons or tabs are between them, give --separator")
	}
	return header, nil
}

func (file *outcomes) add(header, row []string, line int) error {
	if len(row) > len(header) && strings.Join(row[len(header):], "") != "" {
		return errors.New("the line has more values than there are columns; put quotes around a value that holds the separator")
	}
	// A key is opaque: "a " is not "a".
	exact := func(column string) string {
		if i := slices.Index(header, column); i >= 0 && i < len(row) {
			return row[i]
		}
		return ""
	}
	value := func(column string) string { return strings.TrimSpace(exact(column)) }
	s := schemas.Settlement{
		ID: value("id"), ProviderKey: value("provider_key"), Key: exact("key"), Tenant: exact("tenant"),
		Outcome: schemas.Resolution(strings.ToLower(value("outcome"))), Reason: value("reason"),
	}
	switch s.Outcome {
	case "":
		file.blank++
		return nil
	case schemas.ResolveCommitted, schemas.ResolveFailed, schemas.ResolveRetry:
	default:
		return fmt.Errorf("%.40q is not an outcome; write committed, failed or retry", s.Outcome)
	}
	if text := value("revision"); text != "" {
		revision, err := strconv.ParseInt(text, 10, 32)
		if s.Revision = int32(revision); err != nil || revision < 1 {
			return fmt.Errorf("%.40q is not a revision", text)
		}
	}
	if result := value("result"); result != "" {
		if s.Result = []byte(result); !jsontext.Value(result).IsValid() {
			return errors.New(`the result is not JSON, such as {"id": "re_123"}`)
		}
	}
	file.settlements, file.lines = append(file.settlements, s), append(file.lines, line)
	return nil
}
