package pg

// Texts makes an argument of a slice of named strings, which pgx can encode only for a prepared statement.
func Texts[T ~string](values []T) (texts []string) {
	for _, value := range values {
		texts = append(texts, string(value))
	}
	return texts
}
