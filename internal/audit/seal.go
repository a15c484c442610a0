package audit

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
)

// entry is what a seal says of one record.
type entry struct {
	key
	envelope, payload digest
	id                [16]byte // of a request
	// Of a final transition: how long after the seal its intent's payloads, and the rest, may go.
	keepPayloads, keepKey time.Duration
}

func encode(entries []entry) []byte {
	const usualSize = 44
	out, last := make([]byte, 0, usualSize*len(entries)), int64(0)
	for _, e := range entries {
		out = binary.AppendVarint(append(out, byte(e.kind)), e.intent-last)
		out, last = append(append(binary.AppendVarint(out, e.number), e.envelope[:]...), e.payload[:]...), e.intent
		switch e.kind {
		case request:
			out = append(out, e.id[:]...)
		case transition:
			out = binary.AppendVarint(binary.AppendVarint(out, e.keepPayloads.Milliseconds()), e.keepKey.Milliseconds())
		}
	}
	return out
}

// decode returns the entries before the first fault. A fault also breaks the seal's signature.
func decode(data []byte) (entries []entry) {
	var (
		in   = bytes.NewReader(data)
		err  error
		last int64
	)
	number := func() int64 {
		n, fault := binary.ReadVarint(in)
		err = errors.Join(err, fault)
		return n
	}
	fill := func(into []byte) {
		_, fault := io.ReadFull(in, into)
		err = errors.Join(err, fault)
	}
	for first, end := in.ReadByte(); end == nil; first, end = in.ReadByte() {
		last += number()
		e := entry{key: key{kind(first), last, number()}}
		fill(e.envelope[:])
		switch fill(e.payload[:]); e.kind {
		case request:
			fill(e.id[:])
		case transition:
			e.keepPayloads, e.keepKey = time.Duration(number())*time.Millisecond, time.Duration(number())*time.Millisecond
		}
		if err != nil || e.kind < request || e.kind > journal {
			break
		}
		entries = append(entries, e)
	}
	return entries
}

// seal is a row of semel.seals. Contents is the digest of its entries.
type seal struct {
	N                 int64
	At                time.Time
	Previous          []byte
	PriorUntil, Until time.Time
	Signer, Signature []byte
	Contents          []byte
}

const sealColumns = `n, at, previous, prior_until, until, signer, signature`

// digest is what is signed, and what the next seal names.
func (s *seal) digest(installation string) []byte {
	sum := sha256.Sum256(fmt.Appendf(nil, "semel seal 1 %s %d %d %x %d %d %x",
		installation, s.N, s.At.UnixMicro(), s.Previous, s.PriorUntil.UnixMicro(), s.Until.UnixMicro(), s.Contents))
	return sum[:]
}

func (s *seal) signed(installation string) bool {
	return len(s.Signer) == ed25519.PublicKeySize && ed25519.Verify(s.Signer, s.digest(installation), s.Signature)
}

// Checkpoint names a seal, and through the chain all before it. Kept elsewhere, it shows
// that the trail has not been cut short or begun again.
type Checkpoint struct {
	n      int64
	digest []byte
}

func (c Checkpoint) String() string { return fmt.Sprintf("%d:%x", c.n, c.digest) }

// ParseCheckpoint reads what String wrote.
func ParseCheckpoint(text string) (c Checkpoint, err error) {
	number, digest, _ := strings.Cut(strings.TrimSpace(text), ":")
	if c.n, err = strconv.ParseInt(number, 10, 64); err == nil {
		c.digest, err = hex.DecodeString(digest)
	}
	if err != nil || c.n < 1 || len(c.digest) != sha256.Size {
		return Checkpoint{}, fmt.Errorf("%.80q is not a checkpoint; it looks like 812:9f86d0…, as verify prints it", text)
	}
	return c, nil
}

// Final is an intent's final state, as a seal records it.
type Final struct {
	Intent, Revision int64
	// Payloads and Key are how long after the seal those may go.
	Payloads, Key time.Duration
}

// Contents reads a seal's entries for retention: the final states, and all the intents and journal entries named.
func Contents(entries []byte) (finals []Final, intents, journaled []int64) {
	for _, e := range decode(entries) {
		if e.kind == journal {
			journaled = append(journaled, e.number)
		} else if intents = append(intents, e.intent); e.keepKey > 0 {
			finals = append(finals, Final{e.intent, e.number, e.keepPayloads, e.keepKey})
		}
	}
	return finals, intents, journaled
}
