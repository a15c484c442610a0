package schemas

import "time"

// Role is what a token may do.
type Role string

// The roles of a token. Each may read the intents of its tenants and tools.
const (
	RoleAgent    Role = "agent"    // submits, cancels and undoes
	RoleConsumer Role = "consumer" // follows the results
	RoleApprover Role = "approver" // approves and rejects
	RoleAdmin    Role = "admin"    // does everything
)

// Grant is what a token stands for.
type Grant struct {
	Subject    string    `json:"subject" doc:"Who holds the token, as timelines will show it."`
	Role       Role      `json:"role,omitempty" enum:"agent,consumer,approver,admin" default:"agent"`
	Tenant     string    `json:"tenant,omitempty" doc:"Its only tenant, or with all_tenants its default one."`
	AllTenants bool      `json:"all_tenants,omitzero" required:"false" doc:"An admin that names no tenant has all."`
	Tools      []string  `json:"tools,omitzero" required:"false" doc:"The only tools that it may use and see. All, if absent."`
	ExpiresAt  time.Time `json:"expires_at,omitzero" required:"false"`
}

// Token describes a token. Secret is set only when it is created.
type Token struct {
	ID string `json:"id" format:"uuid"`
	Grant
	CreatedBy  string    `json:"created_by,omitempty"`
	CreatedAt  time.Time `json:"created_at"`
	RevokedAt  time.Time `json:"revoked_at,omitzero" required:"false"`
	ReplacedAt time.Time `json:"replaced_at,omitzero" required:"false" doc:"When another admin token took its place. Its intents go on, unless it is revoked too."`
	Secret     string    `json:"token,omitempty" doc:"Shown only when the token is created."`
}

// Credential names one of a tenant's credentials. Its value cannot be read back.
type Credential struct {
	Name      string    `json:"name"`
	UpdatedAt time.Time `json:"updated_at"`
}
