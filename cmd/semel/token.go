package main

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/semel-dev/semel/internal/payload"
	"github.com/semel-dev/semel/schemas"
)

func tokenCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "token", Short: "Create, list and revoke API tokens"}
	c := newClient(cmd.PersistentFlags())
	cmd.AddCommand(createTokenCommand(c), &cobra.Command{
		Use: "list", Short: "List the tokens", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			list, err := call[struct {
				Tokens []schemas.Token `json:"tokens"`
			}](cmd.Context(), c, http.MethodGet, "/v1/tokens", noBody)
			if err != nil {
				return err
			}
			return printTokens(cmd, c, list.Tokens...)
		},
	}, &cobra.Command{
		Use: "revoke ID", Short: "Revoke a token, and stop its intents that have yet to run", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			token, err := call[schemas.Token](cmd.Context(), c, http.MethodDelete, "/v1/tokens/"+url.PathEscape(args[0]), noBody)
			if err != nil {
				return err
			}
			return printTokens(cmd, c, token)
		},
	})
	return cmd
}

func createTokenCommand(c *client) *cobra.Command {
	var (
		grant   schemas.Grant
		expires string
	)
	cmd := &cobra.Command{
		Use: "create SUBJECT", Short: "Create a token, and print its secret", Args: cobra.ExactArgs(1),
		Example: "  semel token create support-bot --tenant acme --tools refund,lookup --expires 90d",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if grant.Subject = args[0]; expires != "" {
				if grant.ExpiresAt, err = moment(expires, 1); err != nil {
					return usage("--expires %w", err)
				}
			}
			for i, tool := range grant.Tools {
				grant.Tools[i] = strings.TrimSpace(tool)
			}
			token, err := call[schemas.Token](cmd.Context(), c, http.MethodPost, "/v1/tokens", &grant)
			if err != nil {
				return err
			} else if c.json {
				return printJSON(cmd.OutOrStdout(), token)
			}
			fmt.Fprintf(cmd.ErrOrStderr(), "Created the %s token %s. Its secret is shown only now:\n", token.Role, token.ID)
			_, err = fmt.Fprintln(cmd.OutOrStdout(), token.Secret)
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVar((*string)(&grant.Role), "role", string(schemas.RoleAgent), "agent, consumer, approver or admin")
	flags.StringVar(&grant.Tenant, "tenant", "", "its tenant (by default your token's; all, for an admin)")
	flags.BoolVar(&grant.AllTenants, "all-tenants", false, "give it every tenant")
	flags.StringSliceVar(&grant.Tools, "tools", nil, "the only tools that it may use and see")
	flags.StringVar(&expires, "expires", "", "when it ends: a duration such as 90d, or a date or time")
	return cmd
}

// moment reads a date, a time, or a duration that counts from now in the given direction.
func moment(text string, direction int64) (time.Time, error) {
	if d, err := payload.Duration(text); err == nil {
		return time.Now().Add(time.Duration(direction * int64(d))), nil
	}
	for _, layout := range []string{time.RFC3339, time.DateOnly} {
		if at, err := time.Parse(layout, text); err == nil {
			return at, nil
		}
	}
	return time.Time{}, errors.New("must be a duration such as 12h or 90d, a date such as 2027-03-01, or a time such as 2027-03-01T09:00:00Z")
}

func printTokens(cmd *cobra.Command, c *client, tokens ...schemas.Token) error {
	if c.json {
		return printLines(cmd, tokens)
	}
	t := newTable(cmd.OutOrStdout(), "ID", "SUBJECT", "ROLE", "TENANT", "TOOLS", "STATUS")
	for _, token := range tokens {
		tenant, tools, status := token.Tenant, strings.Join(token.Tools, ","), "valid"
		if token.AllTenants {
			tenant = "(all)"
		}
		if token.Tools == nil {
			tools = "(all)"
		}
		switch end := token.ExpiresAt; {
		case !token.RevokedAt.IsZero():
			status = "revoked " + stamp(token.RevokedAt)
		case !token.ReplacedAt.IsZero():
			status = "replaced " + stamp(token.ReplacedAt)
		case end.After(time.Now()):
			status = "valid until " + stamp(end)
		case !end.IsZero():
			status = "expired " + stamp(end)
		}
		t.row(token.ID, token.Subject, string(token.Role), tenant, tools, status)
	}
	return t.Flush()
}
