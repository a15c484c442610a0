package schemas

// Status is where work waits.
type Status struct {
	Stages []Stage `json:"stages" nullable:"false"`
	// Totals has accepted, committed, failed, canceled, unknown and duplicates.
	Totals map[string]int64 `json:"totals,omitempty" doc:"Running totals. Only for a token with all tenants and tools."`
	Rewind *Rewind          `json:"rewind,omitempty" doc:"Set while all dispatch is held, because the database has lost commits."`
}

// Stage is one place where intents, or results, wait.
type Stage struct {
	Name          string  `json:"name"`
	Depth         int64   `json:"depth"`
	OldestSeconds float64 `json:"oldest_seconds"`
}

// Finding is one of the doctor's checks.
type Finding struct {
	Check   string `json:"check"`
	Level   Level  `json:"level" enum:"ok,note,warning,danger"`
	Message string `json:"message"`
	Fix     string `json:"fix,omitempty"`
}

// Level is how much a Finding matters.
type Level string

// The levels.
const (
	LevelOK      Level = "ok"
	LevelNote    Level = "note"
	LevelWarning Level = "warning" // work can be delayed
	LevelDanger  Level = "danger"  // a promise can be broken
)
