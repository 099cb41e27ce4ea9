package statement_test

import (
	"archive/zip"
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/xuri/excelize/v2"

	. "github.com/semel/semel/internal/statement"
)

// workbook saves a table as a spreadsheet does: amounts as binary fractions, and times as serial numbers.
func workbook(t testing.TB, content string, sheets ...string) string {
	book := excelize.NewFile()
	require.NoError(t, book.SetCellValue("Sheet1", "A1", "Notes"))
	for _, sheet := range sheets {
		_, err := book.NewSheet(sheet)
		require.NoError(t, err)
		for row, record := range parse(t, content) {
			for column, text := range record {
				cell, _ := excelize.CoordinatesToCellName(column+1, row+3)
				if number, notNumber := strconv.ParseFloat(text, 64); notNumber == nil {
					err = book.SetCellDefault(sheet, cell, fmt.Sprintf("%.17g", number))
				} else if at, notTime := time.Parse(time.DateTime, text); notTime == nil {
					err = book.SetCellValue(sheet, cell, at)
				} else {
					err = book.SetCellStr(sheet, cell, text)
				}
				require.NoError(t, err)
			}
		}
	}
	saved, err := book.WriteToBuffer()
	require.NoError(t, err)
	return saved.String()
}

func TestAWorkbookReadsLikeItsCSV(t *testing.T) {
	clean := fixture(t, StripeItemized)
	requireSame(t, clean, workbook(t, clean, "March"))

	two := workbook(t, clean, "March", "April")
	requireFault(t, two, Options{}, 0, "--sheet")
	requireFault(t, two, Options{Sheet: "May"}, 0, "no sheet")
	lines, _ := read(t, two, Options{Sheet: "april"})
	require.Equal(t, 4, lines[0].Number)

	lines, _ = read(t, workbook(t, "Day,Amount\n03/04/2026,0.07\n13/04/2026,1.1\n", "Bank"), ledgerOptions("EUR"))
	require.Equal(t, []int64{7, 110}, nets(lines))
	require.Equal(t, "2026-04-03 00:00:00", utc(lines[0]))
}

func TestAWorkbookThatUnpacksTooFarIsRefused(t *testing.T) {
	var packed bytes.Buffer
	archive := zip.NewWriter(&packed)
	sheet, err := archive.Create("xl/worksheets/sheet1.xml")
	require.NoError(t, err)
	_, err = sheet.Write(make([]byte, 48<<20))
	require.NoError(t, err)
	require.NoError(t, archive.Close())
	requireFault(t, packed.String(), Options{}, 0, "unpacks to 48 MiB")
}

// packed is a workbook of one sheet, whose parts are given as other programs write them.
func packed(t testing.TB, properties, sharedStrings, rows string) string {
	var file bytes.Buffer
	archive := zip.NewWriter(&file)
	for name, content := range map[string]string{
		"xl/workbook.xml": `<x:workbook>` + properties + `<x:sheets><x:sheet name="A &amp; B" sheetId="4" r:id="b"/></x:sheets></x:workbook>`,
		"xl/_rels/workbook.xml.rels": `<Relationships><Relationship Id="a" Type="r/sharedStrings" Target="texts.xml"/>
			<Relationship Target='/xl/worksheets/Data.xml' Id='b' Type='r/worksheet'/></Relationships>`,
		"xl/texts.xml": "<sst>" + sharedStrings + "</sst>", "xl/worksheets/Data.xml": "<worksheet><sheetData>" + rows + "</sheetData></worksheet>",
	} {
		part, err := archive.CreateHeader(&zip.FileHeader{Name: name})
		require.NoError(t, err)
		_, err = part.Write([]byte(content))
		require.NoError(t, err)
	}
	require.NoError(t, archive.Close())
	return file.String()
}

const (
	someStrings = `<si><t>Day</t></si><si/><si><r><t>Am</t></r><r><t>ount</t></r><rPh><t>guide</t></rPh></si><si><t>a_x000D_b</t></si>`
	headerRow   = `<row r="2"><c t="s"><v>0</v></c><c/><c t="s"><v>2</v></c><c t="inlineStr"><is><t>Note</t></is></c></row>`
	someRows    = headerRow + `<row><c r="A3"><v>44621</v></c><c r="C3"><f>1+0.1</f><v>1.1000000000000001</v></c><c r="D3" t="s"><v>3</v></c></row>`
)

var noted = Options{Currency: "EUR", Columns: []string{"date=Day", "net=Amount", "text=Note"}}

func TestEveryWayOfStoringACellIsRead(t *testing.T) {
	lines, _ := read(t, packed(t, `<x:workbookPr date1904="1"/>`, someStrings, someRows), noted)
	require.Equal(t, []any{3, "2026-03-02 00:00:00", int64(110), "a b"}, []any{lines[0].Number, utc(lines[0]), lines[0].Net, lines[0].Text})

	requireFault(t, packed(t, "", someStrings, headerRow+`<row><c t="s"><v>4</v></c></row>`), noted, 3, "a string that it lacks")
	requireFault(t, packed(t, "", someStrings, headerRow+`<row><c r="XFE3"><v>4</v></c></row>`), noted, 3, "last column")
	requireFault(t, packed(t, "", someStrings, someRows+"<row>"), noted, 0, "damaged")
}

func TestSharedStringsOfAnyLengthAreFoundInAnyOrder(t *testing.T) {
	shared, rows := someStrings, headerRow
	var want []string
	for n := range 300 {
		text := func(n int) string { return strings.Repeat(strconv.Itoa(n), 1+n*n%4000) }
		shared += "<si><t>" + text(n) + "</t></si>"
		rows += fmt.Sprintf(`<row><c><v>46083</v></c><c/><c><v>1</v></c><c t="s"><v>%d</v></c></row>`, 4+n*7%300)
		want = append(want, text(n*7%300))
	}
	lines, _ := read(t, packed(t, "", shared, rows), noted)
	require.Equal(t, want, each(lines, func(l Line) string { return l.Text }))
}
