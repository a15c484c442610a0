package schemas

// Limits on what Semel accepts and keeps. semel.enqueue applies the same ones.
const (
	MaxArgsBytes     = 1 << 20
	MaxMetadataBytes = 64 << 10
	MaxDepth         = 64
	MaxExponent      = 400
	MaxBodyBytes     = 8 << 20 // room for the largest arguments as an escaped string, or the largest result
	MaxBatch         = 1000
	MaxBatchBytes    = 32 << 20
	MaxResultBytes   = 4 << 20
	MaxReasonLength  = 2000
	MaxTenantLength  = 128
	MaxNameLength    = 255 // keys, locks, workflows, steps and other labels
)
