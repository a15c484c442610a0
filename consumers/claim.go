package consumers

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/semel-dev/semel/internal/pg"
)

// groupKey finds, in a message's context, the group that delivered it.
type groupKey struct{}

// claim refuses a second handler, which would silently skip the events that the first has
// marked. The group is empty for a message that no Subscriber delivered.
func (in *Inbox) claim(ctx context.Context, group, handler string) error {
	if err := in.claimGroup(ctx, group); err != nil {
		return err
	}
	if in.owner.CompareAndSwap(nil, &handler); *in.owner.Load() != handler {
		return fmt.Errorf("the inbox %s is in use by the handler %q; give each handler an inbox of its own name", in.config.Name, *in.owner.Load())
	}
	return nil
}

// The update makes the statement return a rival's row too.
const claimGroupSQL = `
insert into semel_inbox_groups as first (consumer, group_name) values ($1, $2)
on conflict (consumer) do update set group_name = first.group_name
returning group_name`

func (in *Inbox) claimGroup(ctx context.Context, group string) error {
	if known := in.group.Load(); group == "" || known != nil && *known == group {
		return nil
	}
	recorded, err := pg.Query(ctx, in.pool, pgx.RowTo[string], claimGroupSQL, in.config.Name, group)
	if err != nil {
		return fmt.Errorf("record the group of the inbox %s: %w", in.config.Name, err)
	} else if recorded[0] != group {
		return fmt.Errorf("the inbox %s belongs to the group %s, not %s; give each handler an inbox of its own name, "+
			"or if the group was renamed, delete the inbox's row in semel_inbox_groups", in.config.Name, recorded[0], group)
	}
	in.group.Store(&recorded[0])
	return nil
}
