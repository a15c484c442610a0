package outbox

import (
	"cmp"
	"context"
	"database/sql"
	"reflect"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

// cursor is what pgx's rows and database/sql's have in common.
type cursor interface {
	Next() bool
	Scan(dest ...any) error
	Err() error
}

// queryFunc runs a statement in a transaction.
type queryFunc func(statement string, args []any, read func(cursor) error) error

func pgxQuery(ctx context.Context, tx pgx.Tx) queryFunc {
	return func(statement string, args []any, read func(cursor) error) error {
		rows, err := tx.Query(ctx, statement, args...)
		if err != nil {
			return err
		}
		defer rows.Close()
		return cmp.Or(read(rows), rows.Err())
	}
}

// sqlQuery passes arrays as literals, since database/sql has no arrays.
func sqlQuery(ctx context.Context, tx *sql.Tx) queryFunc {
	return func(statement string, args []any, read func(cursor) error) error {
		types := pgtype.NewMap()
		for i, arg := range args {
			array, known := types.TypeForValue(arg)
			if !known || reflect.TypeOf(arg).Kind() != reflect.Slice {
				continue
			}
			literal, err := types.Encode(array.OID, pgtype.TextFormatCode, arg, nil)
			if err != nil {
				return err
			}
			args[i] = sql.NullString{String: string(literal), Valid: literal != nil}
		}
		rows, err := tx.QueryContext(ctx, statement, args...)
		if err != nil {
			return err
		}
		defer rows.Close()
		return cmp.Or(read(rows), rows.Err())
	}
}
