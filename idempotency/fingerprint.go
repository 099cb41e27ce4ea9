package idempotency

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"io"
	"maps"
	"mime"
	"mime/multipart"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

const (
	// fingerprintVersion must change with any rule here, so that fingerprints made under different rules never match.
	fingerprintVersion = "1"
	// maxFields bounds the work on a query, form or multipart body. One with more is compared byte for byte.
	maxFields = 10_000
)

// fingerprint is equal for two requests only if they surely ask for the same thing. Whatever cannot be put in a
// canonical form is compared byte for byte.
func fingerprint(target *url.URL, header http.Header, body []byte, folded []string) Digest {
	scratch := jsonScratches.Get().(*jsonScratch)
	defer scratch.release()
	kind, canonical := canonicalBody(header, body, folded, scratch)

	head := make([]byte, 0, 128)
	head = appendField(head, fingerprintVersion)
	// The key's ID has the decoded path, in which /a%2Fb and /a/b look alike.
	if strings.Contains(strings.ToLower(target.RawPath), "%2f") {
		head = appendField(head, target.RawPath)
	} else {
		head = appendField(head, "")
	}
	if query, ok := canonicalForm(target.RawQuery); ok {
		head = appendField(appendField(head, "form"), string(query))
	} else {
		head = appendField(appendField(head, "raw"), target.RawQuery)
	}
	hash := sha256.New()
	hash.Write(appendField(head, kind))
	hash.Write(canonical)
	return Digest(hash.Sum(head[:0]))
}

func canonicalBody(header http.Header, body []byte, folded []string, scratch *jsonScratch) (kind string, canonical []byte) {
	if len(body) == 0 {
		return "json", []byte("{}")
	}
	contentType := header.Get("Content-Type")
	mediaType, _, _ := strings.Cut(contentType, ";")
	mediaType = strings.ToLower(strings.TrimSpace(mediaType))
	isForm := mediaType == "application/x-www-form-urlencoded"
	// curl labels JSON as a form unless told otherwise, and read as one, "a+b" would equal "a b".
	mislabelled := (isForm || mediaType == "") && startsLikeJSON(body)

	var ok bool
	switch encoding := header.Get("Content-Encoding"); {
	case encoding != "":
		return "raw " + encoding + " " + mediaType, body
	case mediaType == "application/json" || mislabelled:
		kind = "json"
		canonical, ok = scratch.canonical(body, folded)
	case strings.HasSuffix(mediaType, "+json"):
		kind = mediaType // A merge patch and a JSON patch read the same text differently.
		canonical, ok = scratch.canonical(body, folded)
	case isForm:
		kind = "form"
		canonical, ok = canonicalForm(string(body))
	case strings.HasPrefix(mediaType, "multipart/"):
		kind = mediaType
		canonical, ok = canonicalMultipart(contentType, body)
	}
	if !ok {
		return "raw " + mediaType, body
	}
	return kind, canonical
}

// field is a member of a form, or a part of a multipart body.
type field struct{ name, value string }

// joinFields sorts by name. Fields of one name keep their order, and so do all when names such as "a[][b]" make
// it matter.
func joinFields(fields []field) []byte {
	if !slices.ContainsFunc(fields, func(f field) bool { return strings.Contains(f.name, "[][") }) {
		slices.SortStableFunc(fields, func(a, b field) int { return strings.Compare(a.name, b.name) })
	}
	var joined []byte
	for _, f := range fields {
		joined = appendField(appendField(joined, f.name), f.value)
	}
	return joined
}

func canonicalForm(form string) ([]byte, bool) {
	// Some servers split on a semicolon, and others do not.
	if strings.Contains(form, ";") || strings.Count(form, "&") >= maxFields {
		return nil, false
	}
	var fields []field
	for pair := range strings.SplitSeq(form, "&") {
		if pair == "" {
			continue
		}
		rawName, _, _ := strings.Cut(pair, "=")
		name, nameErr := url.QueryUnescape(rawName)
		value, valueErr := url.QueryUnescape(pair[len(rawName):]) // With its "=", since "a" and "a=" may differ.
		if nameErr != nil || valueErr != nil {
			return nil, false
		}
		fields = append(fields, field{name, value})
	}
	return joinFields(fields), true
}

func canonicalMultipart(contentType string, body []byte) ([]byte, bool) {
	mediaType, params, err := mime.ParseMediaType(contentType)
	if err != nil {
		return nil, false
	}
	parts := multipart.NewReader(bytes.NewReader(body), params["boundary"])
	buffer := make([]byte, 4096)
	var fields []field
	for len(fields) < maxFields {
		part, err := parts.NextRawPart()
		if err != nil {
			// A body that is cut short gives a wrapped io.EOF.
			return joinFields(fields), errors.Is(err, io.EOF) && errors.Unwrap(err) == nil && len(fields) > 0
		}
		var head []byte
		for _, name := range slices.Sorted(maps.Keys(part.Header)) {
			head = appendField(appendField(head, name), strings.Join(part.Header[name], "\n"))
		}
		hash := sha256.New()
		hash.Write(appendField(nil, string(head)))
		if _, err := io.CopyBuffer(hash, part, buffer); err != nil {
			return nil, false
		}
		f := field{value: string(hash.Sum(nil))}
		if mediaType == "multipart/form-data" { // Other kinds are ordered.
			f.name = part.FormName()
		}
		fields = append(fields, f)
	}
	return nil, false
}
