package stream

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/nats-io/nats.go"
)

// GroupSubject is where a subscriber, which has no way to Postgres, sends a Group to have it created.
const GroupSubject = "semel.ledger.group"

// EventSubject is where it sends an event's id, to get the whole event. The answer is
// empty if the ledger no longer has it.
func EventSubject(source string) string { return "semel.ledger.event." + token(source) }

const (
	offsetHeader, moreHeader, errorHeader = "Semel-Offset", "Semel-More", "Semel-Error"
	// HeaderRoom is kept free in a message, since headers count against the broker's limit.
	HeaderRoom = 512
)

// Ask sends a request to the relays, and returns the first answer, however large.
func Ask(ctx context.Context, conn *nats.Conn, subject string, request []byte) (answer []byte, err error) {
	inbox, err := conn.SubscribeSync(conn.NewInbox())
	if err != nil {
		return nil, err
	}
	defer inbox.Unsubscribe()
	if err := conn.PublishRequest(subject, inbox.Subject, request); err != nil {
		return nil, err
	}
	for {
		part, err := inbox.NextMsgWithContext(ctx)
		if errors.Is(err, nats.ErrNoResponders) {
			return nil, fmt.Errorf("no Semel relay is connected to this NATS: %w", err)
		} else if err != nil {
			return nil, err
		} else if failure := part.Header.Get(errorHeader); failure != "" {
			return nil, errors.New(failure)
		}
		if part.Header.Get(offsetHeader) != strconv.Itoa(len(answer)) {
			return nil, errors.New("a part of the relay's answer was lost")
		}
		if answer = append(answer, part.Data...); part.Header.Get(moreHeader) == "" {
			return answer, nil
		}
	}
}

// Answer replies to Ask, in as many parts as the broker's limit requires.
func Answer(conn *nats.Conn, request *nats.Msg, answer []byte, failure error) error {
	if failure != nil {
		return request.RespondMsg(&nats.Msg{Header: nats.Header{errorHeader: {fmt.Sprintf("%.100s", failure)}}})
	}
	size := int(conn.MaxPayload()) - HeaderRoom
	for offset := 0; ; offset += size {
		part := &nats.Msg{Data: answer[offset:min(offset+size, len(answer))], Header: nats.Header{offsetHeader: {strconv.Itoa(offset)}}}
		if offset+size >= len(answer) {
			return request.RespondMsg(part)
		}
		part.Header.Set(moreHeader, "true")
		if err := request.RespondMsg(part); err != nil {
			return err
		}
	}
}
