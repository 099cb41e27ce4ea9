package main

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/semel/semel/internal/money"
)

// In each stretch, the payouts at these places have a fault at the bank.
var bankFaults = map[int]string{0: "missing_in_statement", 1: "duplicate", 2: "amount_mismatch", 3: "currency_mismatch", 4: "missing_in_ledger"}

func major(amount int64) string { return money.Money{Amount: amount, Currency: "USD"}.Decimal() }

// writeBank writes an MT940 file with the payouts, their faults, and as many entries that are no payout's.
func (p *planted) writeBank(w io.Writer) error {
	entries, balances := map[string]string{}, map[string]int64{}
	for i, amount := range p.payouts {
		book := func(currency string, amount int64, text string) {
			entries[currency] += fmt.Sprintf(":61:%sC%sNTRFNONREF\n:86:%s\n", payoutTime(i).Format("060102"), strings.Replace(major(amount), ".", ",", 1), text)
			balances[currency] += amount
		}
		book("USD", int64(1000+i), "Invoice "+strconv.Itoa(i))
		kind, about, currency := bankFaults[i%(stretch/paymentsPerPayout)], payoutName(i), "USD"
		switch kind {
		case "duplicate":
			book(currency, amount, payoutName(i))
		case "amount_mismatch":
			amount++
		case "currency_mismatch":
			currency = "EUR"
		case "missing_in_ledger":
			about = strconv.Itoa(50_000 + i)
			book(currency, int64(50_000+i), "SEMEL SANDBOX")
		}
		if kind != "" {
			p.faults[fault{"bank", kind, about}] = true
		}
		if kind != "missing_in_statement" {
			book(currency, amount, payoutName(i))
		}
	}
	for currency, list := range entries {
		_, err := fmt.Fprintf(w, ":20:1\n:25:%[1]s\n:60F:C260101%[1]s0,\n%[2]s:62F:C260102%[1]s%[3]s\n-\n",
			currency, list, strings.Replace(major(balances[currency]), ".", ",", 1))
		if err != nil {
			return err
		}
	}
	return nil
}

// writeNetwork writes a VSS-110 for each day's payouts, which a subsidiary's report repeats in part. Another entity
// has a wrong total on each day, and a total on a day without payouts.
func (p *planted) writeNetwork(w io.Writer) error {
	var reports strings.Builder
	report := func(entity, parent int, day time.Time, amount int64) {
		fmt.Fprintf(&reports, "REPORT ID: VSS-110\nREPORTING FOR: %d PROC DATE: %s\nROLLUP TO: %d\nSETTLEMENT CURRENCY: USD\n"+
			"TOTAL INTERCHANGE VALUE %[4]s 0.00 %[4]sCR\nNET SETTLEMENT AMOUNT %[4]s 0.00 %[4]sCR\n",
			entity, strings.ToUpper(day.Format("02Jan06")), parent, major(amount))
	}
	wrong := func(kind string, day time.Time, amount int64) {
		report(3, 3, day, amount)
		p.faults[fault{"network", kind, strconv.FormatInt(amount, 10)}] = true
	}
	days := map[time.Time]int64{}
	for i, amount := range p.payouts {
		days[payoutTime(i).Truncate(24*time.Hour)] += amount
	}
	for day, amount := range days {
		report(2, 1, day, amount/3)
		report(1, 1, day, amount)
		wrong("amount_mismatch", day, amount+1)
	}
	wrong("missing_in_ledger", began.AddDate(0, 0, -7), 12_345)
	_, err := io.WriteString(w, reports.String())
	return err
}
