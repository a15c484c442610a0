package gate

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/semel-dev/semel/dispatcher/tool"
	"github.com/semel-dev/semel/internal/catalog"
	"github.com/semel-dev/semel/internal/rules"
	"github.com/semel-dev/semel/schemas"
)

// bounded reports whether a call may go only once it has been counted.
func bounded(t *catalog.Tool, expect *int64) bool {
	spec := t.Spec.Preview
	return expect != nil || spec != nil && (spec.Max != nil || spec.Exact)
}

// overstep says why a count forbids the call, if it does. After an attempt that may have
// acted, the count may be what that attempt left, so only the cap applies.
func overstep(t *catalog.Tool, expect *int64, count int64, inDoubt bool) string {
	switch spec := t.Spec.Preview; {
	case spec.Max != nil && count > *spec.Max:
		return fmt.Sprintf("it would affect %d, and the tool's limit is %d", count, *spec.Max)
	case inDoubt:
	case expect == nil && spec.Exact:
		return fmt.Sprintf("it would affect %d, and the tool needs that stated in expect_count", count)
	case expect != nil && count != *expect:
		return fmt.Sprintf("it would affect %d, not the %d in expect_count", count, *expect)
	}
	return ""
}

const uncountable = "expect_count cannot be checked: the tool has no preview that counts"

// measure runs the preview if a bound depends on it, or if approvers are about to be asked.
func (c *check) measure(ctx context.Context, asking bool) rules.Observation {
	t, expect := c.tool, c.record.Request.ExpectCount
	var (
		required = bounded(t, expect)
		reply    tool.Reply
		count    *int64
		look     = func() { reply, count = c.call.preview(ctx) }
	)
	switch {
	case required && !t.Counts():
		return c.block(schemas.FailureBlastRadius, uncountable)
	case !t.Counts(), !required && !asking:
		return nil
	case c.record.Progress.State == schemas.Running:
		look()
	// Nothing has paced one that was just submitted, and today's count says little about a later run.
	case c.record.Progress.Opened.After(c.now) || c.Lookup(ctx, c.record.Request.Tool, c.call.Tenant, t, time.Second, look) != nil:
		return nil
	}
	switch {
	case count != nil:
		c.found.Count = count
		if why := overstep(t, expect, *count, rules.InDoubt(&t.Spec, &c.record.Progress)); why != "" {
			return c.block(schemas.FailureBlastRadius, why)
		}
	case !required:
	case !rules.Failing(&reply):
		return c.block(schemas.FailureBlastRadius, reply.Message)
	case !asking:
		c.previewFailed = c.call.problem == ""
		return c.wait(reply)
	}
	return nil
}

// preview returns a count if the tool has one to give. Otherwise, unless all went well, the reply's message says why.
func (c *opened) preview(ctx context.Context) (reply tool.Reply, count *int64) {
	ctx, cancel := context.WithTimeout(ctx, c.tool.Spec.Timeout)
	defer cancel()
	look := c.Call
	look.Effect = schemas.Read
	if reply = c.traced(ctx, "preview", c.tool.Preview, look); reply.Outcome != tool.Done {
		reply.Message = "the preview failed: " + cmp.Or(reply.Message, "the tool reported an error")
	} else if c.tool.Counts() {
		if n, err := c.tool.Count(&look, &reply); err != nil {
			reply.Message = err.Error()
		} else {
			count = &n
		}
	}
	c.redactor.reply(&reply)
	return reply, count
}
