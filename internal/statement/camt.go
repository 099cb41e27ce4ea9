package statement

import (
	"bytes"
	"cmp"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/htmlindex"

	"github.com/semel/semel/internal/money"
)

// camtAmount is an amount as written, with its direction.
type camtAmount struct{ text, currency, direction string }

// camtEntry gathers the elements of one Ntry.
type camtEntry struct {
	entry
	amount, instructed, charge, charges camtAmount
	chargeIncluded                      bool
	status, booked, valued, reference   string
	details                             int
}

// camtStatement gathers the elements of one Stmt outside its entries.
type camtStatement struct {
	bank bankAccount
	// balances holds the first and the last of each type.
	first, last            map[string]money.Money
	balanceType            string
	balance                camtAmount
	started                bool
	entries, statedEntries int
}

type camt struct {
	*reader
	xml elements
	// base is the length of the path at the open Stmt, or 0.
	base       int
	ccy        string
	statements int
	statement  camtStatement
	entry      camtEntry
}

var xmlEncoding = regexp.MustCompile(`^\s*<\?xml[^>]*\sencoding\s*=\s*["']([^"']+)`)

func readCamt(r *reader) error {
	// XML declares its own encoding, which the option overrules. A UTF is known by its byte-order mark.
	if label := xmlEncoding.FindSubmatch(r.head); label != nil && r.encoding == nil && !bytes.HasPrefix(bytes.ToLower(label[1]), []byte("utf")) {
		var err error
		if r.encoding, err = htmlindex.Get(string(label[1])); err != nil {
			return faultAt(1, "the encoding %s is not known; set --encoding", quote(string(label[1])))
		}
	}
	c := &camt{reader: r}
	err := c.xml.walk(r.text(), c.open, func() error {
		if c.base == 0 {
			return nil
		}
		return c.close(c.xml.path[c.base:])
	})
	if err == nil && c.statements == 0 {
		return faultAt(0, "the XML has no BkToCstmrStmt/Stmt, so it is not a camt.053 statement")
	}
	return err
}

func (c *camt) open() error {
	c.ccy = string(c.xml.attribute("Ccy"))
	switch path, name := c.xml.path, c.xml.name(); {
	case c.base > 0 && string(path[c.base:]) == "/Ntry":
		c.entry = camtEntry{entry: entry{Line: Line{Number: c.xml.line, Kind: Other}}}
	case c.base > 0:
	case string(name) == "Stmt" && bytes.Contains(path, []byte("/BkToCstmrStmt")):
		c.base = len(path)
		c.statements++
		c.statement = camtStatement{first: map[string]money.Money{}, last: map[string]money.Money{}, statedEntries: -1}
	case bytes.HasPrefix(name, []byte("BkToCstmrAcctRpt")) || bytes.HasPrefix(name, []byte("BkToCstmrDbtCdtNtfctn")):
		return faultAt(c.xml.line, "the file is a camt.052 report or camt.054 notice, whose entries come again in the day's camt.053")
	}
	return nil
}

// close takes an element by its path below Stmt.
func (c *camt) close(path []byte) error {
	if inEntry, found := bytes.CutPrefix(path, []byte("/Ntry/")); found {
		c.gather(inEntry)
		return nil
	}
	s, text := &c.statement, tidy(string(c.xml.text))
	switch string(path) {
	case "/Acct/Id/IBAN", "/Acct/Id/Othr/Id", "/Acct/Id/BBAN", "/Acct/Id/PrtryAcct/Id":
		s.bank.name = text
	case "/Acct/Ccy":
		s.bank.currency, _ = money.ParseCurrency(text)
	case "/Bal/Tp/CdOrPrtry/Cd", "/Bal/Tp/Cd":
		s.balanceType = text
	case "/Bal/Amt":
		s.balance.text, s.balance.currency = text, c.ccy
	case "/Bal/CdtDbtInd":
		s.balance.direction = text
	case "/Bal":
		return placed(c.xml.line, c.endBalance())
	case "/TxsSummry/TtlNtries/NbOfNtries":
		s.statedEntries = number(text)
	case "/Ntry":
		c.start()
		s.entries++
		return c.endEntry()
	case "":
		c.start()
		if closing := cmp.Or(s.last["CLBD"], s.last["ITBD"]); closing.Currency != "" {
			c.checkClosing(&s.bank, c.xml.line, closing)
		}
		if s.statedEntries >= 0 && s.statedEntries != s.entries {
			c.warn(c.xml.line, "the statement's summary counts %d entries, but it has %d", s.statedEntries, s.entries)
		}
		c.base = 0
	}
	return nil
}

func (c *camt) endBalance() error {
	s := &c.statement
	kind, written := s.balanceType, s.balance
	s.balanceType, s.balance = "", camtAmount{}
	// ITBD opens and closes the pages of a long statement. Available balances do not follow from the entries.
	if kind != "OPBD" && kind != "PRCD" && kind != "CLBD" && kind != "ITBD" {
		return nil
	}
	balance, err := c.signed(written)
	s.first[kind], s.last[kind] = cmp.Or(s.first[kind], balance), balance
	return err
}

// start opens the account once its balances, which come before the entries, are known.
func (c *camt) start() {
	s := &c.statement
	if opening := cmp.Or(s.first["OPBD"], s.first["PRCD"], s.first["ITBD"]); !s.started && opening.Currency != "" {
		s.bank.open(opening)
	}
	s.started = true
}

func (c *camt) signed(written camtAmount) (money.Money, error) {
	code := cmp.Or(written.currency, string(c.statement.bank.currency), string(c.currency))
	currency, err := parseCurrency(code)
	if err != nil {
		return money.Money{}, err
	}
	// The schema has no grouping, so a comma can only be a decimal mark.
	amount, err := parseAmount(strings.Replace(written.text, ",", ".", 1), '.', currency)
	switch {
	case err != nil:
		return money.Money{}, err
	case written.direction == "DBIT":
		return money.Money{Amount: min(amount, -amount), Currency: currency}, nil
	case written.direction != "CRDT":
		return money.Money{}, faultAt(0, "the CdtDbtInd %s is neither CRDT nor DBIT", quote(written.direction))
	}
	return money.Money{Amount: amount, Currency: currency}, nil
}

// gather takes an element by its path below Ntry.
func (c *camt) gather(path []byte) {
	e := &c.entry
	text := func() string { return tidy(string(c.xml.text)) }
	if detail, found := bytes.CutPrefix(path, []byte("NtryDtls/")); found {
		path = detail
	}
	switch string(path) {
	case "Amt":
		e.amount.text, e.amount.currency = text(), c.ccy
	case "CdtDbtInd":
		e.amount.direction = text()
	case "Sts", "Sts/Cd":
		e.status = cmp.Or(text(), e.status)
	case "BookgDt/Dt", "BookgDt/DtTm":
		e.booked = text()
	case "ValDt/Dt", "ValDt/DtTm":
		e.valued = text()
	case "AcctSvcrRef":
		e.reference = text()
	case "BkTxCd/Domn/Cd", "BkTxCd/Domn/Fmly/Cd", "BkTxCd/Domn/Fmly/SubFmlyCd":
		if code := text(); len(e.Type) < len("PMNT/RCDT/ESCT") {
			e.Type = strings.TrimPrefix(e.Type+"/"+code, "/")
			if code == "CHRG" || code == "FEES" || code == "COMM" {
				e.Kind = Fee
			}
		}
	case "BkTxCd/Prtry/Cd":
		e.Type = cmp.Or(e.Type, text())
	case "AmtDtls/InstdAmt/Amt", "TxDtls/AmtDtls/InstdAmt/Amt":
		e.instructed = cmp.Or(e.instructed, camtAmount{text(), c.ccy, "CRDT"})
	case "Chrgs/TtlChrgsAndTaxAmt":
		e.charges = camtAmount{text(), c.ccy, "CRDT"}
	case "Chrgs/Rcrd/Amt":
		e.charge = camtAmount{text(), c.ccy, "CRDT"}
	case "Chrgs/Rcrd/ChrgInclInd":
		e.chargeIncluded = text() == "true"
	case "TxDtls":
		e.details++
	case "Btch/PmtInfId", "TxDtls/Refs/EndToEndId", "TxDtls/Refs/PmtInfId", "TxDtls/Refs/InstrId", "TxDtls/Refs/TxId",
		"TxDtls/Refs/AcctSvcrRef", "TxDtls/RmtInf/Strd/CdtrRefInf/Ref":
		e.refer(text())
	case "AddtlNtryInf", "TxDtls/AddtlTxInf", "TxDtls/RmtInf/Ustrd", "TxDtls/RmtInf/Strd/AddtlRmtInf",
		"TxDtls/RltdPties/Dbtr/Nm", "TxDtls/RltdPties/Dbtr/Pty/Nm", "TxDtls/RltdPties/Cdtr/Nm", "TxDtls/RltdPties/Cdtr/Pty/Nm":
		if len(e.Text) < maxTextBytes {
			e.Text += " " + text()
		}
	}
}

func (c *camt) endEntry() error {
	e := &c.entry
	// RvslInd says why the money moved; CdtDbtInd is already its final direction.
	amount, err := c.signed(e.amount)
	if err != nil {
		return placed(e.Number, err)
	}
	e.Currency = amount.Currency
	e.move(amount.Amount)
	if e.status != "" && e.status != "BOOK" {
		c.warn(e.Number, "the entry of %s has the status %s, so it is in no total", amount, quote(e.status))
		e.Kind, e.content = NoMoney, []string{e.status}
		e.count(0)
	}
	// These two only inform, so one that cannot be read is left out.
	if e.chargeIncluded && e.Kind != Fee {
		if fee, err := c.signed(cmp.Or(e.charges, e.charge)); err == nil && fee.Currency == e.Currency {
			e.Fee, e.Gross = fee.Amount, e.Net+fee.Amount
		}
	}
	if e.instructed.text != "" && e.details <= 1 {
		if original, err := c.signed(e.instructed); err == nil && original.Currency != e.Currency {
			e.setOriginal(original.Amount, original.Currency)
		}
	}
	if date := cmp.Or(e.booked, e.valued); date != "" {
		zone := ""
		if day := len("2006-01-02"); len(date) > day && strings.ContainsRune("Z+-", rune(date[day])) {
			date, zone = date[:day], date[day:]
		}
		if err := c.setISOTime(&e.entry, date, zone); err != nil {
			return err
		}
	}
	return c.book(&c.statement.bank, &e.entry, e.reference)
}
