package statement

import (
	"bytes"
	"cmp"
	"encoding/xml"
	"errors"
	"io"
	"strings"

	"golang.org/x/text/encoding/htmlindex"

	"github.com/semel/semel/internal/money"
)

// The schema goes 14 elements deep, and an envelope adds a few.
const maxXMLDepth = 64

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
	decoder *xml.Decoder
	// path is the local names of the open elements, each after a slash; ends holds its length before each.
	path []byte
	ends []int
	// base is the length of path at the open Stmt, or 0.
	base       int
	text       []byte
	ccy        string
	statements int
	statement  camtStatement
	entry      camtEntry
}

func readCamt(r *reader) error {
	text := r.text()
	c := &camt{reader: r, decoder: xml.NewDecoder(text)}
	// XML declares its own encoding, which the option overrules. A UTF is known by its byte-order mark.
	c.decoder.CharsetReader = func(label string, input io.Reader) (io.Reader, error) {
		if r.encoding != nil || strings.HasPrefix(strings.ToLower(label), "utf") {
			return input, nil
		}
		declared, err := htmlindex.Get(label)
		if err != nil {
			return nil, faultAt(0, "the encoding %s is not known; set --encoding", quote(label))
		}
		return declared.NewDecoder().Reader(input), nil
	}
	for {
		text.nextRecord()
		token, err := c.decoder.Token()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return c.fault(cmp.Or(text.failure, err))
		}
		if err := c.take(token); err != nil {
			return err
		}
	}
	if c.statements == 0 {
		return faultAt(0, "the XML has no BkToCstmrStmt/Stmt, so it is not a camt.053 statement")
	}
	return nil
}

func (c *camt) line() int {
	line, _ := c.decoder.InputPos()
	return line
}

func (c *camt) fault(err error) error {
	if syntax, ok := errors.AsType[*xml.SyntaxError](err); ok {
		return faultAt(syntax.Line, "the file is not valid XML: %s", quote(syntax.Msg))
	}
	if _, ours := errors.AsType[*Error](err); !ours && strings.HasPrefix(err.Error(), "xml: ") {
		return faultAt(c.line(), "the file is not valid XML: %s", quote(err.Error()))
	}
	return placed(c.line(), err)
}

func (c *camt) take(token xml.Token) error {
	switch token := token.(type) {
	case xml.StartElement:
		return c.open(token)
	case xml.CharData:
		if len(c.text) < maxTextBytes {
			c.text = append(c.text, token...)
		}
	case xml.EndElement:
		var err error
		if c.base > 0 {
			err = c.close(c.path[c.base:])
		}
		last := len(c.ends) - 1
		c.path, c.ends, c.text = c.path[:c.ends[last]], c.ends[:last], c.text[:0]
		return err
	}
	return nil
}

func (c *camt) open(element xml.StartElement) error {
	if len(c.ends) == maxXMLDepth {
		return faultAt(c.line(), "the XML is nested deeper than %d elements", maxXMLDepth)
	}
	c.ends = append(c.ends, len(c.path))
	c.path, c.text, c.ccy = append(append(c.path, '/'), element.Name.Local...), c.text[:0], ""
	for _, attribute := range element.Attr {
		if attribute.Name.Local == "Ccy" {
			c.ccy = attribute.Value
		}
	}
	switch name := element.Name.Local; {
	case c.base > 0 && string(c.path[c.base:]) == "/Ntry":
		c.entry = camtEntry{entry: entry{Line: Line{Number: c.line(), Kind: Other}}}
	case c.base > 0:
	case name == "Stmt" && bytes.Contains(c.path, []byte("/BkToCstmrStmt")):
		c.base = len(c.path)
		c.statements++
		c.statement = camtStatement{first: map[string]money.Money{}, last: map[string]money.Money{}, statedEntries: -1}
	case strings.HasPrefix(name, "BkToCstmrAcctRpt") || strings.HasPrefix(name, "BkToCstmrDbtCdtNtfctn"):
		return faultAt(c.line(), "the file is a camt.052 report or camt.054 notice, whose entries come again in the day's camt.053")
	}
	return nil
}

// close takes an element by its path below Stmt.
func (c *camt) close(path []byte) error {
	if inEntry, found := bytes.CutPrefix(path, []byte("/Ntry/")); found {
		c.gather(inEntry)
		return nil
	}
	s, text := &c.statement, tidy(string(c.text))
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
		return placed(c.line(), c.endBalance())
	case "/TxsSummry/TtlNtries/NbOfNtries":
		s.statedEntries = number(text)
	case "/Ntry":
		c.start()
		s.entries++
		return c.endEntry()
	case "":
		c.start()
		if closing := cmp.Or(s.last["CLBD"], s.last["ITBD"]); closing.Currency != "" {
			c.checkClosing(&s.bank, c.line(), closing)
		}
		if s.statedEntries >= 0 && s.statedEntries != s.entries {
			c.warn(c.line(), "the statement's summary counts %d entries, but it has %d", s.statedEntries, s.entries)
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
	text := func() string { return tidy(string(c.text)) }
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
	if fee, err := c.signed(cmp.Or(e.charges, e.charge)); err == nil && e.chargeIncluded && fee.Currency == e.Currency && e.Kind != Fee {
		e.Fee, e.Gross = fee.Amount, e.Net+fee.Amount
	}
	if original, err := c.signed(e.instructed); err == nil && e.details <= 1 && original.Currency != e.Currency {
		e.setOriginal(original.Amount, original.Currency)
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
