package mcptool

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// lines passes on what keep makes of each whole line, and ends quietly at any fault.
// The SDK ends a session, and every call on it, at the first thing it cannot read.
type lines struct {
	io.Closer
	scanner *bufio.Scanner
	keep    func(line []byte) []byte
	ready   []byte
}

func filterLines(source io.ReadCloser, keep func(line []byte) []byte) *lines {
	l := &lines{Closer: source, scanner: bufio.NewScanner(source), keep: keep}
	l.scanner.Buffer(nil, mcp.DefaultMaxLineLength-1024)
	return l
}

func (l *lines) Read(p []byte) (int, error) {
	for len(l.ready) == 0 {
		if !l.scanner.Scan() {
			return 0, io.EOF
		}
		l.ready = l.keep(l.scanner.Bytes())
	}
	n := copy(p, l.ready)
	l.ready = l.ready[n:]
	return n, nil
}

// onlyMessages sends a server's banners and stray prints to its error output.
func onlyMessages(stdout io.ReadCloser, stderr io.Writer) io.ReadCloser {
	return filterLines(stdout, func(line []byte) []byte {
		line = append(bytes.Clone(line), '\n')
		if _, err := jsonrpc.DecodeMessage(line); err == nil && json.Valid(line) {
			return line
		}
		_, _ = stderr.Write(line)
		return nil
	})
}

// wholeEvents drops an event that breaks off or is too large, and the ids with which the SDK would try to resume.
func wholeEvents(stream io.ReadCloser) io.ReadCloser {
	var event []byte
	return filterLines(stream, func(line []byte) (whole []byte) {
		if !bytes.HasPrefix(line, []byte("id:")) && len(event) <= mcp.DefaultMaxEventSize {
			event = append(append(event, line...), '\n')
		}
		if len(line) == 0 {
			whole, event = event, nil
		}
		if len(whole) > mcp.DefaultMaxEventSize {
			return nil
		}
		return whole
	})
}
