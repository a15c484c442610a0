package schemas

import "time"

// Rewind says that the database has lost commits, as after a restore from a backup.
// No call is made until an operator recovers.
type Rewind struct {
	DetectedAt time.Time `json:"detected_at"`
	WholeUntil time.Time `json:"whole_until" doc:"Nothing before this is missing."`
	LostAt     time.Time `json:"lost_at" doc:"When the latest attempt that is known to be missing began."`
}

// Recovery asks to put in doubt what a Rewind may have left undone in the ledger, and to resume.
type Recovery struct {
	Reason     string    `json:"reason,omitempty"`
	DryRun     bool      `json:"dry_run,omitzero" required:"false" doc:"Only count."`
	BackupTime time.Time `json:"backup_time,omitzero" required:"false" doc:"When the restored backup was begun. Needed only if the rewind was not detected."`
}

// RecoveryReport is what a Recovery did, or would do.
type RecoveryReport struct {
	Rewind
	DryRun bool            `json:"dry_run,omitzero" required:"false"`
	Tools  []RecoveredTool `json:"tools" nullable:"false"`
}

// RecoveredTool counts one tool's intents that may have run.
type RecoveredTool struct {
	Tool       string `json:"tool"`
	Unknown    int    `json:"unknown" doc:"Left to a probe or a person."`
	Continuing int    `json:"continuing" doc:"Safe to go on with."`
}
