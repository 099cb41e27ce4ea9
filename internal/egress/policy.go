package egress

import (
	"errors"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// MaxURL is the longest URL that a merchant may name.
const MaxURL = 2048

// A merchant's URL is refused with one of these when it is given, or when its name has been resolved.
var (
	ErrPrivateAddress = errors.New("the address is private, loopback or link-local, and the operator has not allowed it with --egress-allow")
	ErrPlainHTTP      = errors.New("a live merchant's URL must be https://, except in a range that the operator has allowed with --egress-allow")
)

// Policy decides which addresses merchants' URLs may reach. Its zero value allows public addresses only.
type Policy struct {
	// Allowed ranges are open to every merchant, over plain HTTP too.
	Allowed []netip.Prefix
	// TestLoopback opens this machine to test merchants.
	TestLoopback bool
}

// reserved is what IANA's special-purpose registries do not call globally reachable, beyond what netip knows, and
// the ranges that tunnel to an IPv4 address.
var reserved = prefixes(
	"0.0.0.0/8", "100.64.0.0/10", "192.0.0.0/24", "192.0.2.0/24", "192.88.99.0/24", "198.18.0.0/15", "198.51.100.0/24",
	"203.0.113.0/24", "240.0.0.0/4", "2001::/23", "2001:db8::/32", "2002::/16", "3fff::/20",
	"168.63.129.16/32", // Azure's host agent, which looks public.
)

var globalIPv6, nat64 = netip.MustParsePrefix("2000::/3"), netip.MustParsePrefix("64:ff9b::/96")

func prefixes(texts ...string) (parsed []netip.Prefix) {
	for _, text := range texts {
		parsed = append(parsed, netip.MustParsePrefix(text))
	}
	return parsed
}

func within(ranges []netip.Prefix, address netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Contains(address) })
}

func public(address netip.Addr) bool {
	if nat64.Contains(address) {
		return public(netip.AddrFrom4([4]byte(address.AsSlice()[12:])))
	}
	return address.IsGlobalUnicast() && !address.IsPrivate() && !within(reserved, address) && (address.Is4() || globalIPv6.Contains(address))
}

// Permit decides on a resolved address.
func (p Policy) Permit(address netip.Addr, live, encrypted bool) error {
	switch address = address.Unmap().WithZone(""); {
	case within(p.Allowed, address), !live && p.TestLoopback && address.IsLoopback():
		return nil
	case !public(address):
		return ErrPrivateAddress
	case live && !encrypted:
		return ErrPlainHTTP
	}
	return nil
}

// CheckURL refuses a URL that is malformed or could never be reached. It resolves no name: Permit decides again
// on every connection.
func (p Policy) CheckURL(text string, live bool) error {
	target, err := url.Parse(text)
	if err != nil || len(text) > MaxURL || target.Hostname() == "" || target.Scheme != "http" && target.Scheme != "https" {
		return errors.New("must be an absolute http:// or https:// URL")
	}
	if target.User != nil {
		return errors.New("must not hold a user name or password; requests are signed instead")
	}
	host, encrypted := strings.ToLower(strings.TrimSuffix(target.Hostname(), ".")), target.Scheme == "https"
	if host == "localhost" || strings.HasSuffix(host, ".localhost") {
		host = "127.0.0.1"
	}
	if address, err := netip.ParseAddr(host); err == nil {
		return p.Permit(address, live, encrypted)
	}
	if live && !encrypted && len(p.Allowed) == 0 {
		return ErrPlainHTTP
	}
	return nil
}
