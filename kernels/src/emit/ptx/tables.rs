//! Tables in a multiprocessor's shared memory.
//!
//! Each entry fills a *row* with copies of itself. A row of 128 bytes spans all 32 banks, so each
//! thread of a warp reads a copy in banks of its own, and no look-ups clash.

use crate::emit::list;
use crate::graph::Program;
use crate::table::Page;

const WIDEST_ROW_BYTES: usize = 128;
/// The largest entry. The module holds rows of this size, from which a block fills the wider ones.
const NARROWEST_ROW_BYTES: usize = 16;

pub(crate) struct SharedTables {
    pages: Vec<Page>,
    pub(super) row_bytes: usize,
}

impl SharedTables {
    /// The fastest form that fits in `bytes`, of a program that `lower` makes for a number of rotated
    /// pages. Rotating costs less than clashing, so pages go before rows narrow.
    pub(crate) fn fit(bytes: usize, lower: impl Fn(usize) -> Program) -> (Program, Self) {
        let mut rotated_pages = 4;
        loop {
            let program = lower(rotated_pages);
            let mut tables = Self { pages: program.pages(), row_bytes: WIDEST_ROW_BYTES };
            let is_too_large = |tables: &Self| tables.bytes() as usize > bytes;
            let can_drop_pages =
                rotated_pages > 1 && tables.pages.iter().any(|it| it.table.is_rotated);
            if is_too_large(&tables) && can_drop_pages {
                rotated_pages /= 2;
                continue;
            }
            while is_too_large(&tables) && tables.row_bytes > NARROWEST_ROW_BYTES {
                tables.row_bytes /= 2;
            }
            return (program, tables);
        }
    }

    /// The smallest form, for the programs of one kernel.
    pub(crate) fn narrowest(programs: [&Program; 2]) -> Self {
        let mut pages = programs[0].pages();
        let others: Vec<Page> =
            programs[1].pages().into_iter().filter(|it| !pages.contains(it)).collect();
        pages.extend(others);
        Self { pages, row_bytes: NARROWEST_ROW_BYTES }
    }

    pub(crate) fn bytes(&self) -> u32 {
        self.offset(None) as u32
    }

    /// The bytes before a page, or in all.
    pub(super) fn offset(&self, page: Option<Page>) -> usize {
        let before = self.pages.iter().take_while(|&&other| Some(other) != page);
        before.map(|page| page.table.entries * self.row_bytes).sum()
    }

    /// The holes for the tables' declarations, and for the code that fills them.
    pub(super) fn holes(&self) -> [(&'static str, String); 2] {
        let entries =
            self.pages.iter().flat_map(|page| page.words().chunks(page.table.entry_words));
        let rows: Vec<u32> =
            entries.flat_map(|entry| entry.iter().cycle().take(4)).copied().collect();
        let sizes = [
            ("words", rows.len().to_string()),
            (
                "rows",
                list(&rows, 8, "    ", |word| format!("{word:#x}")).trim_end_matches(',').into(),
            ),
            ("bytes", self.bytes().to_string()),
            ("row_mask", (self.row_bytes - 1).to_string()),
            ("row_bits", self.row_bytes.ilog2().to_string()),
        ];
        let frame = if rows.is_empty() { "" } else { include_str!("../../../frames/tables.ptx") };
        let text = crate::emit::fill(frame, &sizes);
        let (declarations, filling) = text.split_once("\n\n").unwrap_or_default();
        [("tables", declarations.into()), ("fill_tables", filling.into())]
    }
}
