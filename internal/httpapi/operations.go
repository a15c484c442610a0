package httpapi

import (
	"context"

	"github.com/semel-dev/semel/internal/service"
	"github.com/semel-dev/semel/schemas"
)

type findingList struct {
	Findings []schemas.Finding `json:"findings" nullable:"false"`
}

func (d *door) routeOperations() {
	route(d, "status", "GET /v1/status", "See where work waits",
		func(ctx context.Context, s *service.Session, _ *struct{}) (*reply[schemas.Status], error) {
			return ok(s.Status(ctx))
		})
	route(d, "doctor", "GET /v1/doctor", "Look for settings that weaken the promises",
		func(ctx context.Context, s *service.Session, _ *struct{}) (*reply[findingList], error) {
			findings, err := s.Doctor(ctx)
			return ok(findingList{findings}, err)
		})
	route(d, "probe", "POST /v1/intents/{id}/probe", "Bring an unknown intent's next probe forward",
		func(ctx context.Context, s *service.Session, in *ByID) (*reply[schemas.Intent], error) {
			return ok(s.Probe(ctx, in.ID))
		})
	takes[schemas.Recovery](d, false, route(d, "recover", "POST /v1/recover", "Put in doubt what a restored database may have forgotten, and resume",
		func(ctx context.Context, s *service.Session, in *struct{ Content }) (*reply[schemas.RecoveryReport], error) {
			var order schemas.Recovery
			if err := decode(&in.Content, schemas.MaxBodyBytes, &order); err != nil {
				return nil, err
			}
			return ok(s.Recover(ctx, order))
		}))
	takes[schemas.Bulk](d, true, route(d, "bulk", "POST /v1/intents/bulk", "Probe, resolve, retry or cancel many intents",
		func(ctx context.Context, s *service.Session, in *struct{ Content }) (*reply[schemas.BulkReport], error) {
			var bulk schemas.Bulk
			if err := decode(&in.Content, schemas.MaxBatchBytes, &bulk); err != nil {
				return nil, err
			}
			return ok(s.Bulk(ctx, bulk))
		}))
}
