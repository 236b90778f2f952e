//! Writing a user's text into CSV.

use std::borrow::Cow;

/// `text` as one cell of comma-separated output.
///
/// It is quoted where it has to be. Text that a spreadsheet would run as a formula gets a `'` in front.
///
/// ```
/// use oarlock_formats::csv_cell;
/// assert_eq!(["007", "-3.5", "a,\"b\"", "=1+1"].map(csv_cell), ["007", "-3.5", "\"a,\"\"b\"\"\"", "'=1+1"]);
/// ```
pub fn csv_cell(text: &str) -> Cow<'_, str> {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']) && text.trim().parse::<f64>().is_err();
    let text = if is_formula { Cow::Owned(format!("'{text}")) } else { Cow::Borrowed(text) };
    if text.contains([',', ';', '\t', '"', '\n', '\r']) || text.trim().len() < text.len() {
        return Cow::Owned(format!("\"{}\"", text.replace('"', "\"\"")));
    }
    text
}
