package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/semel-dev/semel/internal/loop"
	"github.com/semel-dev/semel/schemas"
)

type purpose uint8

const (
	first purpose = iota
	repeat
	conflict
)

type submission struct {
	*story
	purpose purpose
}

func firsts(stories []*story) (submissions []submission) {
	for _, s := range stories {
		submissions = append(submissions, submission{s, first})
	}
	return submissions
}

func (s submission) request() schemas.Request {
	args := [...]string{first: `{"n":%d}`, repeat: `{ "n": %d.0 }`, conflict: `{"n":%d,"rival":true}`}[s.purpose]
	return schemas.Request{Tool: s.tool.String(), Key: s.key(), Lock: s.lockName(), Args: fmt.Appendf(nil, args, s.n)}
}

// answer is an intent or a problem.
type answer struct {
	schemas.Intent
	Code schemas.Code `json:"code"`
}

// submit sends a batch, or a single request, through the given API.
func (c *caller) submit(ctx context.Context, api int, submissions []submission) error {
	var batch struct {
		Intents []schemas.Request `json:"intents"`
	}
	for _, s := range submissions {
		batch.Intents = append(batch.Intents, s.request())
	}
	var (
		reply struct{ Intents []answer }
		tries int
		err   error
	)
	if len(submissions) == 1 {
		reply.Intents = make([]answer, 1)
		tries, err = post(ctx, c.apis[api].url+"/v1/intents", batch.Intents[0], &reply.Intents[0])
	} else {
		tries, err = post(ctx, c.apis[api].url+"/v1/intents/batch", batch, &reply)
	}
	if err != nil {
		return err
	} else if len(reply.Intents) != len(submissions) {
		return fmt.Errorf("a batch of %d got %d answers", len(submissions), len(reply.Intents))
	}
	c.book.Lock()
	defer c.book.Unlock()
	for i, s := range submissions {
		c.book.answered(s, &reply.Intents[i], tries > 1)
	}
	return nil
}

func (b *book) answered(s submission, a *answer, retried bool) {
	switch {
	case s.purpose == conflict:
		if s.conflicts++; a.Code != schemas.CodeKeyConflict {
			b.note(conflictAccepted, s.story, "another request under its key got the code %q", a.Code)
		}
		return
	case a.Code != "":
		b.note(changedAnswer, s.story, "it was refused with %s", a.Code)
		return
	case s.purpose == first:
		b.change(s.story, func() { s.fate, s.confirmed = accepted, b.now() })
	}
	if a.Duplicate {
		s.duplicates++
	}
	if a.Duplicate != (s.purpose == repeat) && (!retried || !a.Duplicate) {
		b.note(changedAnswer, s.story, "duplicate was %t", a.Duplicate)
	}
	if told := b.judge(s.story, &a.Intent); s.told.state.Final() && told != s.told {
		b.note(changedAnswer, s.story, "its caller was told %v, and then %v", s.told, told)
	} else {
		s.told = told
	}
}

// post sends the same request until the API answers it, as an agent should.
func post[Request, Reply any](ctx context.Context, url string, request Request, reply *Reply) (tries int, err error) {
	body, err := json.Marshal(request)
	if err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	for tries = 1; ; tries++ {
		status, answer, err := send(ctx, http.MethodPost, url, bytes.NewReader(body))
		if err == nil && status < http.StatusInternalServerError {
			return tries, json.Unmarshal(answer, reply)
		} else if err == nil {
			err = fmt.Errorf("it answers %d: %s", status, answer)
		}
		if !loop.Sleep(ctx, 100*time.Millisecond) {
			return tries, fmt.Errorf("post to %s: %w", url, err)
		}
	}
}
