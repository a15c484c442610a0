package catalog

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/semel-dev/semel/internal/policy"
	"github.com/semel-dev/semel/schemas"
)

// CompilePolicy checks a list of rules. Its error is a *SettingError that starts at the rule's index.
func CompilePolicy(specs []schemas.PolicyRule) ([]policy.Rule, error) {
	rules := make([]policy.Rule, len(specs))
	for i, spec := range specs {
		rule, setting, err := policy.Compile(spec, i+1)
		if err != nil {
			return nil, at(err, strconv.Itoa(i), setting)
		} else if i > 0 && specs[i-1].When == "" {
			return nil, at(errors.New("can never decide, since the rule before it has no when; move that one to the end"), strconv.Itoa(i))
		}
		rules[i] = rule
	}
	return rules, nil
}

// Pace is a tool's limits.
type Pace struct {
	// Whole and Tenant are JSON, in the form that semel.allowance_of reads.
	Whole, Tenant string
	// Concurrency and Spacing, the time between calls, are the tighter of the two; zero is no limit.
	Concurrency int
	Spacing     time.Duration
}

// Limited reports whether there is any limit.
func (p *Pace) Limited() bool { return p.Concurrency > 0 || p.Spacing > 0 }

// paceOf counts a preview that goes before every call as a call.
func paceOf(spec *schemas.Tool) (p Pace, err error) {
	calls := 1.0
	if spec.Preview != nil && (spec.Preview.Max != nil || spec.Preview.Exact) {
		calls = 2
	}
	if p.Whole, err = p.add(spec.Limits.Limit, calls); err != nil {
		return p, err
	}
	p.Tenant, err = p.add(spec.Limits.PerTenant, calls)
	return p, at(err, "per_tenant")
}

func (p *Pace) add(limit schemas.Limit, calls float64) (string, error) {
	spacing, err := parseRate(limit.Rate)
	switch {
	case err != nil:
		return "", at(err, "rate")
	case limit.Concurrency < 0:
		return "", at(errors.New("must be more than zero"), "concurrency")
	case limit.Burst < 0 || limit.Burst > 0 && (spacing == 0 || float64(limit.Burst)*spacing.Hours() > 24*366):
		return "", at(errors.New("needs a rate, and can be at most a year's calls at that rate"), "burst")
	}
	if n := int(limit.Concurrency); n > 0 {
		p.Concurrency = min(cmp.Or(p.Concurrency, n), n)
	}
	p.Spacing = max(p.Spacing, spacing)
	encoded, err := json.Marshal(struct {
		Concurrency int32   `json:"concurrency,omitzero"`
		Spacing     float64 `json:"spacing,omitzero"`
		Burst       int32   `json:"burst,omitzero"`
	}{limit.Concurrency, calls * spacing.Seconds(), limit.Burst})
	return string(encoded), err
}

var (
	ratePattern = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?/ ?(\d*) ?([a-z]+)$`)
	rateUnits   = map[string]time.Duration{
		"s": time.Second, "sec": time.Second, "second": time.Second, "m": time.Minute, "min": time.Minute, "minute": time.Minute,
		"h": time.Hour, "hour": time.Hour, "d": 24 * time.Hour, "day": 24 * time.Hour,
	}
)

// parseRate returns the time between calls.
func parseRate(rate string) (time.Duration, error) {
	if rate == "" {
		return 0, nil
	}
	parts := ratePattern.FindStringSubmatch(rate)
	if parts == nil || rateUnits[parts[3]] == 0 {
		return 0, fmt.Errorf("%q is not a rate; write calls per time, such as 10/s, 600/m or 100/10s", rate)
	}
	calls, _ := strconv.ParseFloat(parts[1], 64) // the pattern allows only numbers
	units, _ := strconv.ParseFloat(cmp.Or(parts[2], "1"), 64)
	spacing := units * rateUnits[parts[3]].Seconds() / calls
	if !(spacing >= 1e-5 && spacing <= 24*3600) {
		return 0, errors.New("must be from 1/d to 100000/s")
	}
	return time.Duration(spacing * float64(time.Second)), nil
}
