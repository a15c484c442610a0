package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// patch replaces text that must occur in a file of the product exactly so many times.
type patch struct {
	file, old, new string
	times          int
}

// mutant is Semel without one safeguard, the faults that need that safeguard, and what the checker must then find.
type mutant struct {
	name    string
	patches []patch
	faults  []string
	want    breach
}

var mutants = []mutant{
	{"fencing removed", []patch{
		{"dispatcher/claim.go", "(state = 'pending' and num_nonnulls(sent_at) = 1 and (not", "((not", 1},
		{"internal/transition/write.go", " and o.revision + 1 = ($4::int[])[width_bucket(o.seq, $1::bigint[])]", "", 2},
	}, []string{"repeated-messages", "repeated-messages"}, doubled},
	{"doubt treated as failure", []patch{
		{"internal/rules/decide.go", "case d.inDoubt():", "case false:", 1},
	}, []string{"provider-drops-replies"}, falseOutcome},
	{"locks ignored", []patch{
		{"dispatcher/claim.go", "and (lock_id is null or seq = (select holder from semel.locks l where l.id = o.lock_id))", "", 1},
	}, nil, overlap},
}

func catchMutants(ctx context.Context, parent string, seed uint64) error {
	for _, m := range mutants {
		dir := filepath.Join(parent, strings.ReplaceAll(m.name, " ", "-"))
		if err := os.Mkdir(dir, 0o700); err != nil {
			return err
		}
		binary, err := build(ctx, dir, m.patches)
		if err != nil {
			return fmt.Errorf("%s: %w", m.name, err)
		}
		s := scenario{seed: seed, intents: 1500, rate: 500} // with no patience, since a mutant may never finish
		if s.faults, err = schedule(seed, len(m.faults), m.faults); err != nil {
			return err
		}
		r, err := run(ctx, dir, binary, s)
		if err != nil {
			return fmt.Errorf("%s: %w", m.name, err)
		} else if r.broken(m.want) == 0 {
			r.print(os.Stdout)
			return fmt.Errorf("with %s, the checker found no %s", m.name, m.want.name)
		}
		fmt.Printf("caught %s: %d %s, such as %s\n", m.name, r.broken(m.want), m.want.name, r.breaches[m.want].examples[0])
	}
	return nil
}

// build compiles semel into dir. The patches go into an overlay, so the source stays as it is.
func build(ctx context.Context, dir string, patches []patch) (binary string, err error) {
	root, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/semel-dev/semel").Output()
	if err != nil {
		return "", fmt.Errorf("find Semel's source; run this as go -C chaos run .: %w", err)
	}
	source, replaced := strings.TrimSpace(string(root)), map[string]string{}
	for i, p := range patches {
		original := filepath.Join(source, p.file)
		text, err := os.ReadFile(original)
		if err != nil {
			return "", err
		} else if found := strings.Count(string(text), p.old); found != p.times {
			return "", fmt.Errorf("a patch no longer applies: %s has %q %d times, not %d", p.file, p.old, found, p.times)
		}
		replaced[original] = filepath.Join(dir, fmt.Sprint("patched-", i))
		if err := os.WriteFile(replaced[original], []byte(strings.ReplaceAll(string(text), p.old, p.new)), 0o600); err != nil {
			return "", err
		}
	}
	binary, overlay := filepath.Join(dir, "semel"), filepath.Join(dir, "overlay.json")
	encoded, _ := json.Marshal(struct{ Replace map[string]string }{replaced}) // strings always encode
	if err := os.WriteFile(overlay, encoded, 0o600); err != nil {
		return "", err
	}
	compile := exec.CommandContext(ctx, "go", "-C", source, "build", "-buildvcs=false", "-ldflags=-w", "-overlay", overlay, "-o", binary, "./cmd/semel")
	if out, err := compile.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build semel: %w\n%s", err, out)
	}
	return binary, nil
}
