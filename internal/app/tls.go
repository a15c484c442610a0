package app

import (
	"crypto/tls"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

// Security names the files that protect the listener, and the connection to NATS.
type Security struct {
	TLSCert, TLSKey                      string
	NATSCA, NATSCert, NATSKey, NATSCreds string
}

// serverTLS is nil without a certificate. The files are read again every minute, so a renewal needs no restart.
func (s *Security) serverTLS() (*tls.Config, error) {
	if s.TLSCert == "" && s.TLSKey == "" {
		return nil, nil
	} else if s.TLSCert == "" || s.TLSKey == "" {
		return nil, errors.New("--tls-cert and --tls-key go together")
	}
	first, err := tls.LoadX509KeyPair(s.TLSCert, s.TLSKey)
	if err != nil {
		return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
	}
	var (
		mu            sync.Mutex
		current, read = &first, time.Now()
	)
	return &tls.Config{NextProtos: []string{"h2", "http/1.1"}, GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(read) > time.Minute {
			// Halfway through a renewal the two files do not match.
			if renewed, err := tls.LoadX509KeyPair(s.TLSCert, s.TLSKey); err == nil {
				current, read = &renewed, time.Now()
			}
		}
		return current, nil
	}}, nil
}

func (s *Security) natsOptions() (options []nats.Option) {
	if s.NATSCA != "" {
		options = append(options, nats.RootCAs(s.NATSCA))
	}
	if s.NATSCert != "" || s.NATSKey != "" {
		options = append(options, nats.ClientCert(s.NATSCert, s.NATSKey))
	}
	if s.NATSCreds != "" {
		options = append(options, nats.UserCredentials(s.NATSCreds))
	}
	return options
}
