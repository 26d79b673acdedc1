//! A table in an Excel workbook. The sheet is held whole, since its text is stored apart from its rows.

use super::columns::{Wanted, is_same};
use super::grid::{Grid, Header, Line, MAX_COLUMNS, text_of};
use super::header::{self, MAX_TITLE_LINES};
use super::options::TableOptions;
use super::text::Text;
use anyhow::{Context, Result, ensure};
use calamine::{DataRef, ExcelDateTime, Reader, SheetType, SheetVisible, Xlsx};
use hunch_core::json::Value;
use std::collections::BTreeMap;
use std::io::{self, Cursor, Read};

/// The most text of a sheet. A small file can repeat one long text in any number of cells.
const MAX_SHEET_BYTES: usize = 4 << 30;
const MAX_ROWS: usize = 1 << 20;
const SECONDS_A_DAY: f64 = 86_400.0;
/// The number of the last day of the year 9999, after which a spreadsheet shows no date.
const LAST_DAY: f64 = 2_958_465.0;
const UNREADABLE: &str = "it is a zip archive, but no sound .xlsx workbook. Save the sheet as .xlsx or CSV";

type Workbook = Xlsx<Cursor<Vec<u8>>>;

#[derive(Default)]
pub struct Sheet {
    /// The filled cells of each row, by the row's number from 1, each with its column from 0.
    rows: BTreeMap<usize, Vec<(usize, Value)>>,
    width: usize,
}

impl Sheet {
    pub fn open(mut input: impl Read, options: &TableOptions, wanted: &Wanted) -> Result<(Header, Sheet)> {
        let mut bytes = Vec::new();
        input.read_to_end(&mut bytes)?;
        check_sums(&bytes).context(UNREADABLE)?;
        let mut workbook = Workbook::new(Cursor::new(bytes)).context(UNREADABLE)?;
        let names = candidates(&mut workbook, options.sheet.as_deref())?;
        let mut load = |name: &str| Sheet::load(&mut workbook, name).with_context(|| format!("the sheet {name:?}"));
        if let [only] = &names[..] {
            return load(only)?.with_header(options, wanted);
        }
        // Among several, only the columns that flags name can tell the rows from notes or a summary.
        let ambiguous = || format!("the rows could be in any of the sheets {names:?}. Give --sheet");
        ensure!(!wanted.named().is_empty() && options.header_line.is_none(), ambiguous());
        let mut found = None;
        for name in &names {
            if let Ok(table) = load(name).with_context(ambiguous)?.with_header(options, wanted) {
                ensure!(found.replace((name, table)).is_none(), ambiguous());
            }
        }
        let (name, table) =
            found.with_context(|| format!("none of the sheets {names:?} has the columns {:?}", wanted.named()))?;
        log::info!("reading the sheet {name:?}, the only one with the columns {:?}", wanted.named());
        Ok(table)
    }

    fn load(workbook: &mut Workbook, name: &str) -> Result<Sheet> {
        let mut sheet = Sheet::default();
        let mut text_bytes = 0;
        let mut cells = workbook.worksheet_cells_reader(name)?;
        while let Some(cell) = cells.next_cell_with_formula()? {
            let row = cell.pos.0 as usize + 1;
            let column = cell.pos.1 as usize;
            ensure!(row <= MAX_ROWS && column < MAX_COLUMNS, "it has a cell beyond a spreadsheet's edge");
            ensure!(
                cell.formula.is_none() || cell.value != DataRef::Empty,
                "line {row}: cell {} is a formula that was never calculated. Open the workbook, and save it again",
                column + 1
            );
            let value = value_of(cell.value);
            let bytes = text_of(&value).len();
            text_bytes += bytes;
            ensure!(text_bytes <= MAX_SHEET_BYTES, "it holds over {MAX_SHEET_BYTES} bytes of text. Save it as CSV");
            if bytes > 0 {
                sheet.width = sheet.width.max(column + 1);
                sheet.rows.entry(row).or_default().push((column, value));
            }
        }
        Ok(sheet)
    }

    fn padded(&self, filled: Vec<(usize, Value)>) -> Vec<Value> {
        let mut cells = vec![Value::Null; self.width];
        for (column, value) in filled {
            cells[column] = value;
        }
        cells
    }

    /// Finds the header by CSV's rules, in the first rows written as CSV, and drops it and the rows above it.
    fn with_header(mut self, options: &TableOptions, wanted: &Wanted) -> Result<(Header, Sheet)> {
        let first = options.header_line.map_or(1, usize::from);
        let mut csv = String::new();
        let mut lines = 0;
        for (&number, filled) in self.rows.range(first..).take(2 * MAX_TITLE_LINES) {
            // A row takes one line, so that a line's number is its row's.
            let quoted = |cell: &Value| format!("\"{}\"", text_of(cell).replace('"', "\"\"").replace('\n', " "));
            let cells: Vec<String> = self.padded(filled.clone()).iter().map(quoted).collect();
            csv += &"\n".repeat(number - 1 - lines);
            csv += &(cells.join(",") + "\n");
            lines = number;
        }
        let options = TableOptions { delimiter: Some(b','), ..options.clone() };
        let (line, _, is_certain) = header::find(&mut Text::new(csv.as_bytes(), None)?, &options, wanted)?;
        self.rows = self.rows.split_off(&line);
        let filled = self.rows.remove(&line).unwrap_or_default();
        let names = self.padded(filled).iter().map(|cell| text_of(cell).into()).collect();
        Ok((Header { line: Some(line), names, is_certain }, self))
    }
}

impl Grid for Sheet {
    fn read(&mut self) -> Result<Option<Line>> {
        Ok(self.rows.pop_first().map(|(number, filled)| Line { number, cells: Ok(self.padded(filled)) }))
    }
}

/// calamine stops short of the end of each part, where its checksum is compared, and so would read damaged text.
fn check_sums(bytes: &[u8]) -> Result<()> {
    let mut archive = zip::ZipArchive::new(Cursor::new(bytes))?;
    let mut left_bytes = MAX_SHEET_BYTES as u64;
    for index in 0..archive.len() {
        left_bytes -= io::copy(&mut archive.by_index(index)?.take(left_bytes), &mut io::sink())?;
        ensure!(left_bytes > 0, "it unpacks to over {MAX_SHEET_BYTES} bytes");
    }
    Ok(())
}

/// The name of the sheet that `--sheet` means, or else of all that are shown and hold anything.
fn candidates(workbook: &mut Workbook, flag: Option<&str>) -> Result<Vec<String>> {
    if let Some(flag) = flag {
        let names = workbook.sheet_names();
        let found = names.iter().find(|name| is_same(name, flag)).map(|name| vec![name.clone()]);
        return found.with_context(|| format!("no sheet is named {flag:?} among {names:?}"));
    }
    let mut filled = Vec::new();
    for sheet in workbook.sheets_metadata().to_vec() {
        let is_shown = sheet.typ == SheetType::WorkSheet && sheet.visible == SheetVisible::Visible;
        if is_shown && is_filled(workbook, &sheet.name).context(UNREADABLE)? {
            filled.push(sheet.name);
        }
    }
    ensure!(!filled.is_empty(), "its sheets are empty or hidden");
    Ok(filled)
}

fn is_filled(workbook: &mut Workbook, name: &str) -> Result<bool> {
    let mut cells = workbook.worksheet_cells_reader(name)?;
    while let Some(cell) = cells.next_cell()? {
        if *cell.get_value() != DataRef::Empty {
            return Ok(true);
        }
    }
    Ok(false)
}

fn value_of(cell: DataRef) -> Value {
    match cell {
        DataRef::Empty => Value::Null,
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => Value::String(text),
        DataRef::SharedString(text) => text.into(),
        DataRef::Int(number) => Value::Number(number.to_string()),
        DataRef::Float(number) if number.is_finite() => Value::Number(as_shown(number).to_string()),
        DataRef::Float(number) => Value::String(number.to_string()),
        DataRef::Bool(is_true) => if is_true { "TRUE" } else { "FALSE" }.into(),
        DataRef::DateTime(moment) => Value::String(spelled(moment)),
        DataRef::Error(error) => Value::String(error.to_string()),
    }
}

/// A spreadsheet shows 15 digits of a fraction, and so 0.3 for the sum of 0.1 and 0.2.
fn as_shown(number: f64) -> f64 {
    if number.fract() == 0.0 { number } else { format!("{number:.14e}").parse().unwrap_or(number) }
}

/// A date, a time or both, year first, with no part that is zero at its end.
fn spelled(moment: ExcelDateTime) -> String {
    let days = moment.as_f64();
    let seconds = (days.abs() * SECONDS_A_DAY).round() as u64;
    let clock = |seconds: u64| {
        let minutes = format!("{:02}:{:02}", seconds / 3600, seconds / 60 % 60);
        if seconds.is_multiple_of(60) { minutes } else { format!("{minutes}:{:02}", seconds % 60) }
    };
    if moment.is_duration() || days < 1.0 {
        return format!("{}{}", if days < 0.0 { "-" } else { "" }, clock(seconds));
    }
    if days > LAST_DAY {
        return days.to_string();
    }
    let (year, month, day, hour, minute, second, _) = moment.to_ymd_hms_milli();
    let date = format!("{year:04}-{month:02}-{day:02}");
    match 3600 * u64::from(hour) + 60 * u64::from(minute) + u64::from(second) {
        0 => date,
        seconds => format!("{date} {}", clock(seconds)),
    }
}
