package main

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"runtime"
	"runtime/debug"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"

	"github.com/semel-dev/semel/internal/app"
	"github.com/semel-dev/semel/internal/migrate"
)

//go:embed starter.yaml
var starter []byte

func initCommand() *cobra.Command {
	var path string
	cmd := &cobra.Command{
		Use: "init", Short: "Write a tools file to start from", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
			if errors.Is(err, fs.ErrExist) {
				return fmt.Errorf("%s exists already; name another file with --config", path)
			} else if err != nil {
				return err
			}
			_, err = file.Write(starter)
			if err = errors.Join(err, file.Close()); err == nil {
				fmt.Fprintf(cmd.OutOrStdout(), "Wrote %s. Describe your tool in it, then run semel check and semel serve.\n", path)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&path, "config", defaultConfig, "the file to write")
	return cmd
}

func migrateCommand() *cobra.Command {
	options := app.Options{Log: slog.Default()}
	cmd := &cobra.Command{
		Use: "migrate", Short: "Create or upgrade the schema, as serve does when it starts", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return app.WithDatabase(cmd.Context(), options, func(pool *pgxpool.Pool) error {
				err := migrate.Up(cmd.Context(), pool)
				if err == nil {
					fmt.Fprintln(cmd.OutOrStdout(), "The schema is up to date.")
				}
				return err
			})
		},
	}
	databaseFlags(cmd.Flags(), &options)
	return cmd
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Print the version", Args: cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) {
			build, _ := debug.ReadBuildInfo()
			version := cmp.Or(build, &debug.BuildInfo{}).Main.Version
			fmt.Fprintf(cmd.OutOrStdout(), "semel %s, %s, %s/%s\n", cmp.Or(version, "(devel)"), runtime.Version(), runtime.GOOS, runtime.GOARCH)
		},
	}
}
