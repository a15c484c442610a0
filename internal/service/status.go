package service

import (
	"context"

	"github.com/semel-dev/semel/internal/auth"
	"github.com/semel-dev/semel/internal/tally"
	"github.com/semel-dev/semel/schemas"
)

// Status says where the token's intents wait. Only a token with all tenants and tools gets the installation's figures.
func (s *Session) Status(ctx context.Context) (status schemas.Status, err error) {
	meter := s.service.Node.Meter
	if status.Rewind, err = s.service.Node.Gate.Recovery.Held(ctx); err != nil {
		return status, err
	}
	if s.mayInstallation(auth.Read) != nil {
		tenant := s.token.Tenant
		if s.token.AllTenants {
			tenant = ""
		}
		status.Stages, err = meter.Within(ctx, tenant, s.token.Tools)
		return status, err
	}
	if status.Stages, err = meter.Stages(ctx); err != nil {
		return status, err
	}
	if consumers, ok := meter.Consumers(ctx); ok {
		status.Stages = append(status.Stages, consumers)
	}
	totals, err := tally.Read(ctx, meter.Pool)
	status.Totals = map[string]int64{"accepted": 0, "committed": 0, "failed": 0, "canceled": 0, "unknown": 0, "duplicates": 0}
	for _, t := range totals {
		if name := map[string]string{"intents": "accepted", "settled": t.Label, "duplicates": t.Name, "replays": "duplicates"}[t.Name]; name != "" {
			status.Totals[name] += int64(t.Value)
		}
	}
	return status, err
}

// Doctor looks for settings that weaken the promises.
func (s *Session) Doctor(ctx context.Context) ([]schemas.Finding, error) {
	if err := s.mayInstallation(auth.Administer); err != nil {
		return nil, err
	}
	return s.service.Doctor.Examine(ctx)
}

// Recover puts in doubt what may have run while the database lost commits, and resumes dispatch.
func (s *Session) Recover(ctx context.Context, order schemas.Recovery) (schemas.RecoveryReport, error) {
	if err := s.mayInstallation(auth.Administer); err != nil {
		return schemas.RecoveryReport{}, err
	}
	return s.service.Node.Gate.Recovery.Recover(ctx, s.token.Subject, order)
}
