package main

import (
	"bufio"
	"crypto/ed25519"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"

	"github.com/semel-dev/semel/internal/app"
	"github.com/semel-dev/semel/internal/audit"
)

func auditCommand() *cobra.Command {
	options := &app.Options{Log: slog.Default()}
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "Verify or export the audit trail",
		Long:  "Verify or export the audit trail. These read the database itself, so they trust no running server.",
	}
	databaseFlags(cmd.PersistentFlags(), options)
	cmd.AddCommand(verifyCommand(options), exportCommand(options), &cobra.Command{
		Use: "key", Short: "Print the public key, with which an auditor can verify", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			verifier, err := options.Verifier()
			if err != nil {
				return err
			} else if len(verifier.Trusted) == 0 {
				return errors.New("there is no key; set SEMEL_KEY, or point --data-dir at a server's")
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "%x\n", verifier.Trusted[0])
			return err
		},
	})
	return cmd
}

func verifyCommand(options *app.Options) *cobra.Command {
	var checkpoints, trusted []string
	cmd := &cobra.Command{
		Use: "verify", Short: "Name every record that was changed, removed or inserted", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			verifier, err := options.Verifier()
			if err != nil {
				return err
			}
			for _, text := range checkpoints {
				checkpoint, err := audit.ParseCheckpoint(text)
				if err != nil {
					return err
				}
				verifier.Checkpoints = append(verifier.Checkpoints, checkpoint)
			}
			for _, text := range trusted {
				key, _ := hex.DecodeString(text)
				if text != "unsigned" && len(key) != ed25519.PublicKeySize {
					return errors.New("--trust takes a key as semel audit key prints it, or the word unsigned")
				}
				verifier.Trusted = append(verifier.Trusted, key)
			}
			out := cmd.OutOrStdout()
			verifier.Now, verifier.Problem = time.Now(), func(text string) { fmt.Fprintln(out, text) }
			return app.WithDatabase(cmd.Context(), *options, func(pool *pgxpool.Pool) error {
				s, err := verifier.Verify(cmd.Context(), pool)
				if err != nil {
					return fmt.Errorf("read the trail: %w", err)
				} else if s.Problems > 0 {
					return fmt.Errorf("the trail does not verify: %d problem(s) among %d records", s.Problems, s.Records)
				}
				if fmt.Fprintf(out, "ok: %d records match their %d seals; %d await a seal\n", s.Records, s.Seals, s.Unsealed); s.Seals > 0 {
					fmt.Fprintf(out, "checkpoint: %s\n", s.Latest)
				}
				return nil
			})
		},
	}
	cmd.Flags().StringSliceVar(&checkpoints, "checkpoint", nil, "a checkpoint that an earlier run printed, which must still be in the trail")
	cmd.Flags().StringSliceVar(&trusted, "trust", nil, "public keys to trust besides your own")
	return cmd
}

func exportCommand(options *app.Options) *cobra.Command {
	var (
		which audit.Selection
		since string
	)
	cmd := &cobra.Command{
		Use: "export", Short: "Write the trail as JSON Lines", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if since != "" {
				if which.Since, err = moment(since, -1); err != nil {
					return usage("--since %w", err)
				}
			}
			out := bufio.NewWriter(cmd.OutOrStdout())
			return app.WithDatabase(cmd.Context(), *options, func(pool *pgxpool.Pool) error {
				return errors.Join(audit.Export(cmd.Context(), pool, which, out), out.Flush())
			})
		},
	}
	cmd.Flags().StringVar(&since, "since", "", "only records from then on: a duration such as 24h, or a date or time")
	cmd.Flags().StringVar(&which.Tenant, "tenant", "", "only this tenant's records")
	return cmd
}
