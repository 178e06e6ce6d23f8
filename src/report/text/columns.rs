//! A table for a terminal, with its columns aligned the way kubectl aligns them. A cell may have a colour, which does
//! not count towards its width.

use std::fmt;

use anstyle::Style;

use super::plain;

const GAP: usize = 3;

#[derive(Clone, Debug, Default)]
pub struct Cell {
    text: String,
    style: Style,
}

impl Cell {
    pub fn styled(style: Style, text: impl fmt::Display) -> Self {
        Self { text: plain(&text.to_string()), style }
    }

    fn width(&self) -> usize {
        self.text.chars().count()
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self::styled(Style::new(), text)
    }
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        Self::styled(Style::new(), text)
    }
}

#[derive(Debug, Default)]
pub struct Table {
    shown: Vec<bool>,
    rows: Vec<Vec<Cell>>,
    indent: usize,
    least_widths: Vec<usize>,
}

impl Table {
    /// Each heading comes with whether its column is shown. Every row has a cell for each, shown or not.
    pub fn new<'a>(columns: impl IntoIterator<Item = (&'a str, bool)>) -> Self {
        let (headings, shown): (Vec<&str>, Vec<bool>) = columns.into_iter().unzip();
        let mut table = Self { shown, ..Self::default() };
        table.push(headings.into_iter().map(Cell::from));
        table
    }

    pub fn indented(self, indent: usize) -> Self {
        Self { indent, ..self }
    }

    /// Lines up under the tables printed before it, whose widths `earlier` keeps. Only the first has headings.
    pub fn continuing(mut self, earlier: &mut Vec<usize>) -> Self {
        self.least_widths.clone_from(earlier);
        if !earlier.is_empty() {
            self.rows.remove(0);
        }
        *earlier = self.widths();
        self
    }

    fn widths(&self) -> Vec<usize> {
        let columns = self.rows.iter().map(Vec::len).max().unwrap_or(0);
        let widest = |column| {
            let cells = self.rows.iter().filter_map(|row| row.get(column)).map(Cell::width);
            cells.chain(self.least_widths.get(column).copied()).max().unwrap_or(0)
        };
        (0..columns).map(widest).collect()
    }

    pub fn push(&mut self, cells: impl IntoIterator<Item = Cell>) {
        let is_shown = |column: &usize| self.shown.get(*column) != Some(&false);
        let row = cells.into_iter().enumerate().filter(|(column, _)| is_shown(column)).map(|(_, cell)| cell).collect();
        self.rows.push(row);
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths = self.widths();
        for row in &self.rows {
            let mut padding = self.indent;
            for (cell @ Cell { text, style }, column_width) in row.iter().zip(&widths) {
                if !text.is_empty() {
                    write!(f, "{}{style}{text}{style:#}", " ".repeat(std::mem::take(&mut padding)))?;
                }
                padding += column_width + GAP - cell.width();
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_and_text_cannot_steer_the_terminal() {
        let mut table = Table::new([("NAME", true), ("HIDDEN", false), ("CPU", true), ("REASON", true)]);
        table.push(["wébsite", "x", "", "a\x1b[2J\nb"].map(Cell::from));
        table.push(["db", "x", "1", ""].map(Cell::from));
        assert_eq!(table.to_string(), "NAME      CPU   REASON\nwébsite         a [2J b\ndb        1\n");
    }
}
