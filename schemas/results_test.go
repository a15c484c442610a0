package schemas_test

import (
	"bytes"
	"encoding/json"
	"flag"
	"os"
	"reflect"
	"testing"

	"github.com/danielgtaylor/huma/v2"

	"github.com/semel-dev/semel/schemas"
)

var update = flag.Bool("update", false, "rewrite result-event.schema.json")

func TestTheEventSchemaIsCurrent(t *testing.T) {
	registry := huma.NewMapRegistry("#/$defs/", huma.DefaultSchemaNamer)
	root := registry.Schema(reflect.TypeFor[schemas.ResultEvent](), true, "")
	for _, definition := range registry.Map() {
		definition.AdditionalProperties = nil // a later Semel may add fields
	}
	attributes := registry.SchemaFromRef(root.Ref).Properties
	attributes["specversion"].Enum = []any{"1.0"}
	attributes["datacontenttype"].Enum = []any{"application/json"}
	attributes["id"].Pattern, attributes["id"].Description = "^[0-9a-f-]{36}:[0-9]+$", "The intent's id and revision; the same on every delivery."
	attributes["source"].Pattern = "^urn:semel:"
	attributes["subject"].Format = "uuid"
	attributes["type"].Pattern = `^dev\.semel\.intent\.(committed|failed|canceled|unknown|awaiting_approval)$`
	attributes["alert"].Enum, attributes["alert"].Description = []any{schemas.AwaitingApproval, schemas.Escalated, schemas.DoubleEffect}, "Why the intent needs a person."
	attributes["dataref"].Description = "The API path of the whole intent, if data lacks what was too large for the broker."

	want, err := json.MarshalIndent(struct {
		Schema      string                  `json:"$schema"`
		Title       string                  `json:"title"`
		Ref         string                  `json:"$ref"`
		Definitions map[string]*huma.Schema `json:"$defs"`
	}{"https://json-schema.org/draft/2020-12/schema", "A Semel result event", root.Ref, registry.Map()}, "", "  ")
	if want = append(want, '\n'); err == nil && *update {
		err = os.WriteFile("result-event.schema.json", want, 0o644)
	} else if !bytes.Equal(want, schemas.ResultEventSchema) {
		t.Error("result-event.schema.json is out of date; run: go test ./schemas -update")
	}
	if err != nil {
		t.Fatal(err)
	}
}
