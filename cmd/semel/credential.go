package main

import (
	"net/http"
	"net/url"

	"github.com/spf13/cobra"

	"github.com/semel-dev/semel/schemas"
)

func credentialCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "credential", Short: "Set, list and delete the values behind {tenant.NAME}"}
	c := newClient(cmd.PersistentFlags())
	path := func(tenant string) string { return "/v1/tenants/" + url.PathEscape(tenant) + "/credentials" }
	show := func(cmd *cobra.Command, err error, credentials ...schemas.Credential) error {
		if err != nil {
			return err
		} else if c.json {
			return printLines(cmd, credentials)
		}
		t := newTable(cmd.OutOrStdout(), "NAME", "SET")
		for _, credential := range credentials {
			t.row(credential.Name, stamp(credential.UpdatedAt))
		}
		return t.Flush()
	}
	cmd.AddCommand(&cobra.Command{
		Use: "set TENANT NAME", Short: "Set a credential to what is on standard input", Args: cobra.ExactArgs(2),
		Example: "  semel credential set acme STRIPE_KEY < key.txt",
		RunE: func(cmd *cobra.Command, args []string) error {
			value, err := readText("-", schemas.MaxArgsBytes)
			if err != nil {
				return err
			}
			set, err := call[schemas.Credential](cmd.Context(), c, http.MethodPut, path(args[0])+"/"+url.PathEscape(args[1]), &map[string]string{"value": string(value)})
			return show(cmd, err, set)
		},
	}, &cobra.Command{
		Use: "list TENANT", Short: "Name a tenant's credentials", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			list, err := call[struct {
				Credentials []schemas.Credential `json:"credentials"`
			}](cmd.Context(), c, http.MethodGet, path(args[0]), noBody)
			return show(cmd, err, list.Credentials...)
		},
	}, &cobra.Command{
		Use: "delete TENANT NAME", Short: "Delete a credential; intents that need it wait", Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			deleted, err := call[schemas.Credential](cmd.Context(), c, http.MethodDelete, path(args[0])+"/"+url.PathEscape(args[1]), noBody)
			return show(cmd, err, deleted)
		},
	})
	return cmd
}
