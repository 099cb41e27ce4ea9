package idempotency

import (
	"bytes"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

type sample struct{ target, contentType, body string }

func (s sample) fingerprint() Digest {
	target, _ := url.Parse(s.target)
	return fingerprint(target, http.Header{"Content-Type": {s.contentType}}, []byte(s.body), []string{"/currency", "/items/1/a~1b", "/steps/*/c"})
}

func asJSON(body string) sample { return sample{contentType: "application/json", body: body} }

func asForm(body string) sample {
	return sample{contentType: "application/x-www-form-urlencoded", body: body}
}

// asMultipart takes each part as its disposition's parameters, a bar, and its content.
func asMultipart(boundary string, parts ...string) sample {
	s := sample{contentType: "multipart/form-data; boundary=" + boundary}
	for _, part := range parts {
		parameters, content, _ := strings.Cut(part, "|")
		s.body += fmt.Sprintf("--%s\r\nContent-Disposition: form-data; %s\r\n\r\n%s\r\n", boundary, parameters, content)
	}
	s.body += "--" + boundary + "--\r\n"
	return s
}

func nested(depth int, inner string) sample {
	return asJSON(strings.Repeat(`{"a":`, depth) + inner + strings.Repeat("}", depth))
}

func TestSameRequestInAnotherSpellingKeepsItsFingerprint(t *testing.T) {
	braces := `"` + strings.Repeat(`\"{`, 100) + `"`
	for name, pair := range map[string][2]sample{
		"member order and space":         {asJSON(`{"a":1,"b":{"x":[1,2],"y":null}}`), asJSON(" {\"b\": {\"y\": null, \"x\": [1, 2]},\n\"a\": 1}\n")},
		"escapes":                        {asJSON(`{"é":"/"}`), asJSON(`{"\u00e9":"\/"}`)},
		"declared case":                  {asJSON(`{"a":{},"currency":"USD"}`), asJSON(`{"currency":"\u0055sd","a":{}}`)},
		"declared case in a list":        {asJSON(`{"items":[0,{"a/b":"X"}]}`), asJSON(`{"items":[0,{"a/b":"x"}]}`)},
		"declared case in every element": {asJSON(`{"steps":[{"c":"X","d":1},[],2,{"c":"Y"}]}`), asJSON(`{"steps":[{"c":"x","d":1},[],2,{"c":"y"}]}`)},
		"empty body":                     {{}, asJSON("{ }")},
		"charset":                        {asJSON(`{"a":1}`), {contentType: "Application/JSON; charset=utf-8", body: `{"a": 1}`}},
		"JSON sent as a form":            {asJSON(`{"a":1}`), asForm(`{"a": 1}`)},
		"deepest JSON":                   {nested(maxJSONDepth, "1"), nested(maxJSONDepth, " 1")},
		"braces in a string":             {nested(1, braces), nested(1, " "+braces)},
		"form":                           {asForm("a=x+y&b=1&b=2"), asForm("b=1&%61=x%20y&b=2")},
		"query":                          {{target: "/?a=1&b=2"}, {target: "/?b=2&a=1"}},
		"multipart":                      {asMultipart("one", "name=a|1", "name=b|2"), asMultipart("two", "name=b|2", "name=a|1")},
	} {
		require.Equal(t, pair[0].fingerprint(), pair[1].fingerprint(), name)
	}
}

func TestWhenInDoubtRequestsDiffer(t *testing.T) {
	cut := func(s sample) sample { s.body = strings.TrimSuffix(s.body, "--\r\n") + "\r\nContent-Dis"; return s }
	for name, pair := range map[string][2]sample{
		"large integers":          {asJSON(`[9007199254740993]`), asJSON(`[9007199254740992]`)},
		"long fractions":          {asJSON(`[0.10000000000000000001]`), asJSON(`[0.1]`)},
		"number and string":       {asJSON(`[1]`), asJSON(`["1"]`)},
		"list order":              {asJSON(`[1,2]`), asJSON(`[2,1]`)},
		"null and absent":         {asJSON(`{"a":null}`), asJSON(`{}`)},
		"undeclared case":         {asJSON(`{"m":{"currency":"USD"}}`), asJSON(`{"m":{"currency":"usd"}}`)},
		"case in another element": {asJSON(`{"items":[{"a/b":"X"}]}`), asJSON(`{"items":[{"a/b":"x"}]}`)},
		"case in an object":       {asJSON(`{"currency":{"a":"X"}}`), asJSON(`{"currency":{"a":"x"}}`)},
		"duplicate members":       {asJSON(`{"a":1,"a":2}`), asJSON(`{"a":2,"a":1}`)},
		"lone surrogates":         {asJSON(`["\ud800"]`), asJSON(`["\ud801"]`)},
		"trailing text":           {asJSON(`{"a":1} 1`), asJSON(`{"a":1} 2`)},
		"too deep":                {nested(maxJSONDepth+1, "1"), nested(maxJSONDepth+1, " 1")},
		"kind of patch":           {asJSON(`{"a":1}`), {contentType: "application/merge-patch+json", body: `{"a":1}`}},
		"plus in curl's JSON":     {asForm(`{"a":"x+y"}`), asForm(`{"a":"x y"}`)},
		"repeated field":          {asForm("a=1&a=2"), asForm("a=2&a=1")},
		"grouped fields":          {asForm("i[][a]=1&i[][b]=2&i[][a]=3"), asForm("i[][a]=1&i[][a]=3&i[][b]=2")},
		"escaped separator":       {asForm("a=1%26b%3D2"), asForm("a=1&b=2")},
		"semicolon":               {asForm("a=1;b=2"), asForm("a=1%3Bb=2")},
		"bad escapes":             {asForm("a=%zz"), asForm("a=%zy")},
		"query":                   {{target: "/?a=1"}, {target: "/?a=2"}},
		"escaped slash":           {{target: "/a%2Fb"}, {target: "/a/b"}},
		"file content":            {asMultipart("b", "name=a|1"), asMultipart("b", "name=a|2")},
		"file name":               {asMultipart("b", "name=a; filename=x|1"), asMultipart("b", "name=a; filename=y|1")},
		"multipart cut short":     {asMultipart("b", "name=a|1"), cut(asMultipart("b", "name=a|1"))},
		"raw bytes":               {{contentType: "text/plain", body: "{ }"}, {contentType: "text/plain", body: "{}"}},
	} {
		require.NotEqual(t, pair[0].fingerprint(), pair[1].fingerprint(), name)
	}
}

func TestFingerprintsAreEqualExactlyWhenObjectsAre(t *testing.T) {
	text := rapid.StringOfN(rapid.RuneFrom([]rune("aA\"\\é{")), 0, 2, -1)
	objects := rapid.MapOfN(text, text, 0, 3)
	spell := func(t *rapid.T, object map[string]string) Digest {
		var members []string
		for _, name := range rapid.Permutation(slices.Sorted(maps.Keys(object))).Draw(t, "order") {
			member, _ := json.Marshal(map[string]string{name: object[name]})
			members = append(members, string(member[1:len(member)-1]))
		}
		return asJSON("{" + strings.Join(members, rapid.SampledFrom([]string{",", " ,\n"}).Draw(t, "comma")) + "}").fingerprint()
	}
	rapid.Check(t, func(t *rapid.T) {
		a, b := objects.Draw(t, "a"), objects.Draw(t, "b")
		require.Equal(t, spell(t, a), spell(t, a))
		require.Equal(t, maps.Equal(a, b), spell(t, a) == spell(t, b))
	})
}

func FuzzFingerprint(f *testing.F) {
	for _, s := range []sample{asJSON(`{"items":[0,{"a/b":"X"}],"currency":"A"}`), asForm("a=1&b"), asMultipart("b", "name=a|1")} {
		f.Add(s.contentType, []byte(s.body))
	}
	f.Fuzz(func(t *testing.T, contentType string, body []byte) {
		before, header := bytes.Clone(body), http.Header{"Content-Type": {contentType}}
		folded := []string{"/currency", "/items/*/a~1b", ""}
		first := fingerprint(&url.URL{}, header, body, folded)
		require.Equal(t, before, body)
		require.Equal(t, first, fingerprint(&url.URL{}, header, body, folded))
	})
}

func FuzzResponse(f *testing.F) {
	stored, _ := Response{Status: 201, Header: http.Header{"Content-Type": {"application/json"}, "A": {"", "b"}}, Body: []byte("{}")}.AppendBinary(nil)
	f.Add(stored)
	f.Add(stored[:6])
	f.Fuzz(func(t *testing.T, data []byte) {
		var read, again Response
		if read.UnmarshalBinary(data) != nil {
			return
		}
		data, _ = read.AppendBinary(nil)
		require.NoError(t, again.UnmarshalBinary(data))
		require.Equal(t, read, again)
	})
}
