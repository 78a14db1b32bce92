//! Columns that fit the page.

use anstyle::Style;
use textwrap::core::display_width;
use unicode_width::UnicodeWidthChar;

use super::page::{FAINT, Page, WIDTH, styled};

const GAP: &str = "  ";

#[derive(Clone, Copy)]
pub enum Column {
    Left(&'static str),
    Right(&'static str),
    /// Aligned left, and cut when the table is too wide.
    Name(&'static str),
}

/// A column with nothing in any row is left out.
pub struct Table<const N: usize> {
    columns: [Column; N],
    rows: Vec<(Style, [String; N])>,
}

impl<const N: usize> Table<N> {
    pub fn new(columns: [Column; N]) -> Self {
        Self { columns, rows: Vec::new() }
    }

    pub fn row(&mut self, style: Style, cells: [String; N]) {
        self.rows.push((style, cells));
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Writes the table as a block, and below it what it leaves out.
    pub fn write(&self, page: &mut Page, rest: Option<String>) {
        if self.rows.is_empty() {
            return;
        }
        let titles = self.columns.map(|column| {
            let (Column::Left(title) | Column::Right(title) | Column::Name(title)) = column;
            title.to_owned()
        });
        let widths = self.widths(&titles);
        page.end_block();
        for (style, cells) in [&(FAINT, titles)].into_iter().chain(&self.rows) {
            let shown = (0..N).filter(|&at| widths[at] > 0);
            let cells: Vec<_> =
                shown.map(|at| pad(&cells[at], widths[at], self.columns[at])).collect();
            page.line(&format!("{GAP}{}", styled(*style, cells.join(GAP).trim_end())));
        }
        if let Some(rest) = rest {
            page.hang(GAP, &styled(FAINT, rest));
        }
        page.end_block();
    }

    fn widths(&self, titles: &[String; N]) -> [usize; N] {
        let mut widths: [usize; N] = std::array::from_fn(|at| {
            let widest = self.rows.iter().map(|(_, cells)| display_width(&cells[at])).max();
            widest
                .filter(|&width| width > 0)
                .map_or(0, |width| width.clamp(titles[at].len(), WIDTH))
        });
        while widths.iter().filter(|&&width| width > 0).map(|w| w + GAP.len()).sum::<usize>()
            > WIDTH
        {
            let is_name = |at: usize| matches!(self.columns[at], Column::Name(_)) && widths[at] > 6;
            let Some(widest) = (0..N).max_by_key(|&at| (is_name(at), widths[at])) else { break };
            widths[widest] -= 1;
        }
        widths
    }
}

fn pad(cell: &str, width: usize, column: Column) -> String {
    let mut cell = cell.to_owned();
    if display_width(&cell) > width {
        let mut room = width - 1;
        let overflows = |c: char| {
            let left = room.checked_sub(c.width().unwrap_or(0));
            room = left.unwrap_or(0);
            left.is_none()
        };
        cell.truncate(cell.find(overflows).unwrap_or(cell.len()));
        cell.push('…');
    }
    let fill = " ".repeat(width - display_width(&cell));
    if matches!(column, Column::Right(_)) { fill + &cell } else { cell + &fill }
}
