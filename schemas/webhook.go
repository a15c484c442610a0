package schemas

import "time"

// Webhook is an endpoint that gets results, as the tools file declares it.
type Webhook struct {
	URL string `json:"url"`
	// Secret signs each request. While a secret is being replaced, PreviousSecret signs it too.
	Secret         string            `json:"secret"`
	PreviousSecret string            `json:"previous_secret,omitempty"`
	Headers        map[string]string `json:"headers,omitempty"`
	ResultFilter
	Timeout     time.Duration `json:"timeout,omitzero"`
	Retry       Retry         `json:"retry,omitzero"`
	Concurrency int32         `json:"concurrency,omitzero"`
}

// WebhookStatus is what a webhook has yet to accept.
type WebhookStatus struct {
	Name     string            `json:"name"`
	Disabled bool              `json:"disabled" doc:"It answered 410, and gets nothing until it is retried."`
	Pending  int64             `json:"pending"`
	Parked   int64             `json:"parked" doc:"Deliveries that have used up their attempts."`
	Failures []WebhookDelivery `json:"failures" nullable:"false" doc:"Up to 20 deliveries that have failed, parked ones first."`
}

// WebhookDelivery is one event on its way to a webhook.
type WebhookDelivery struct {
	Event    string `json:"event"`
	Attempts int32  `json:"attempts"`
	Parked   bool   `json:"parked"`
	Error    string `json:"error"`
}
