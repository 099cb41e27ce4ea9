// Package pan finds card numbers in text, so that Semel can refuse them and never has to hold one.
package pan

import (
	"regexp"
	"strings"
)

const fewestDigits = 13

// candidate is a card number as people write one, standing apart from other letters and digits. It also
// takes in a decimal's whole part, so that the fraction is not mistaken for one.
var candidate = regexp.MustCompile(`(?:\d\.)?\b(?:\d{13,19}|\d{4}(?:[ -]\d{4}){3}|\d{4}[ -]\d{6}[ -]\d{4,5})\b`)

// issued lists the card schemes' prefixes and lengths. One long number in ten passes the Luhn check by chance,
// and timestamps and other systems' ids must not be refused.
var issued = regexp.MustCompile(`^(?:4\d{15}|5[1-5]\d{14}|2[2-7]\d{14}|3[47]\d{13}|35\d{14}|3[0689]\d{12}|6[0245]\d{14})$`)

var separators = strings.NewReplacer(" ", "", "-", "")

// In reports whether text holds a card number.
func In(text string) bool { return Redact(text) != text }

// Is reports whether all of text could be a card number of any scheme, for a field where no other number belongs.
func Is(text string) bool {
	digits := separators.Replace(text)
	return len(digits) >= fewestDigits && candidate.FindString(digits) == digits && !strings.Contains(digits, ".") && luhn(digits)
}

// Redact replaces the card numbers in text.
func Redact(text string) string {
	if !hasLongNumber(text) {
		return text
	}
	return candidate.ReplaceAllStringFunc(text, func(number string) string {
		if digits := separators.Replace(number); issued.MatchString(digits) && luhn(digits) {
			return "[card number]"
		}
		return number
	})
}

// hasLongNumber spares nearly all text the regular expressions.
func hasLongNumber(text string) bool {
	digits := 0
	for i := 0; i < len(text) && digits < fewestDigits; i++ {
		if c := text[i]; '0' <= c && c <= '9' {
			digits++
		} else if c != ' ' && c != '-' {
			digits = 0
		}
	}
	return digits == fewestDigits
}

func luhn(digits string) bool {
	sum := 0
	for i := range len(digits) {
		digit := int(digits[len(digits)-1-i] - '0')
		if i%2 == 1 {
			digit = digit*2%10 + digit/5
		}
		sum += digit
	}
	return sum%10 == 0
}
