package statement

// Options say what a file leaves unsaid. The zero value recognises everything from the content.
type Options struct {
	Format    string   `query:"format" doc:"The file's format. By default it is recognised from the content."`
	TimeZone  string   `query:"time_zone" doc:"IANA zone of times for which the file gives no offset, such as Europe/Amsterdam."`
	Currency  string   `query:"currency" doc:"Currency of amounts for which the file names none."`
	DateOrder string   `query:"date_order" doc:"How to read a date such as 01/02/2026: dmy, mdy or ymd."`
	Decimal   string   `query:"decimal" doc:"How to read an amount such as 1,234: the decimal mark is a point or a comma."`
	Encoding  string   `query:"encoding" doc:"Encoding of a file that is neither UTF-8 nor marked, such as windows-1252 or euc-kr."`
	Sheet     string   `query:"sheet" doc:"The workbook's sheet to read."`
	Columns   []string `query:"column,explode" doc:"FIELD=HEADER: take a field from the column with that header. Repeat for each field."`
	Level     string   `query:"level" doc:"Who wrote a file that is read by columns: processor (the default), bank or network."`
	Account   string   `query:"account" doc:"Account of lines for which the file names none."`
}
