// Package keyring derives, from a secret that the database never sees, the keys that
// encrypt tenants' credentials and sign the audit trail.
package keyring

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"strings"
)

// Ring holds the current key, and earlier ones that it still decrypts with and trusts.
// A Ring without keys signs nothing.
type Ring []key

type key struct {
	cipher cipher.AEAD
	signer ed25519.PrivateKey
	stamp  []byte
}

const minLength = 24

// Parse reads secrets separated by commas, the current one first.
func Parse(secrets string) (Ring, error) {
	var ring Ring
	if strings.TrimSpace(secrets) == "" {
		return nil, nil
	}
	for secret := range strings.SplitSeq(secrets, ",") {
		if secret = strings.TrimSpace(secret); len(secret) < minLength {
			return nil, errors.New("a key needs at least 24 characters; make one with: openssl rand -hex 32")
		}
		material, err := hkdf.Key(sha256.New, []byte(secret), nil, "semel", 96)
		if err != nil {
			return nil, err
		}
		block, err := aes.NewCipher(material[:32])
		if err != nil {
			return nil, err
		}
		k := key{signer: ed25519.NewKeyFromSeed(material[32:64]), stamp: material[64:]}
		if k.cipher, err = cipher.NewGCMWithRandomNonce(block); err != nil {
			return nil, err
		}
		ring = append(ring, k)
	}
	return ring, nil
}

// Encrypt binds a value to its label, so that it cannot be moved to another. stamp
// changes only with the value, and says too little to recover it from. It needs a key.
func (r Ring) Encrypt(label, value string) (sealed []byte, stamp int32) {
	mac := hmac.New(sha256.New, r[0].stamp)
	mac.Write([]byte(label + "\x00" + value))
	return r[0].cipher.Seal(nil, nil, []byte(value), []byte(label)), int32(binary.BigEndian.Uint32(mac.Sum(nil)))
}

// Decrypt reports false if none of the ring's keys encrypted the value under this label.
func (r Ring) Decrypt(label string, sealed []byte) (string, bool) {
	for _, k := range r {
		if value, err := k.cipher.Open(nil, nil, sealed, []byte(label)); err == nil {
			return string(value), true
		}
	}
	return "", false
}

// Sign returns the current public key and its signature; both are empty without a key.
func (r Ring) Sign(message []byte) (signer, signature []byte) {
	if len(r) == 0 {
		return []byte{}, []byte{}
	}
	return r.Signers()[0], ed25519.Sign(r[0].signer, message)
}

// Signers returns the public keys, the current one first.
func (r Ring) Signers() [][]byte {
	var signers [][]byte
	for _, k := range r {
		signers = append(signers, k.signer.Public().(ed25519.PublicKey))
	}
	return signers
}
