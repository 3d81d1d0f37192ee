//! Tables that stages look bytes up in.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::LazyLock;

/// Pages of equally many entries, each of one, two or four words.
pub(crate) struct Table {
    /// No two tables share one.
    pub name: &'static str,
    /// Entries in a page: 256 or 16.
    pub entries: usize,
    pub entry_words: usize,
    /// Whether there are four pages, each the one before with its entries rotated left by a byte.
    /// A card with little shared memory keeps fewer, and rotates what it finds.
    pub is_rotated: bool,
    pub words: LazyLock<Vec<u32>>,
}

impl Table {
    /// A table of four pages, whose `words` come from [`rotated_pages`].
    pub(crate) const fn rotated(
        name: &'static str,
        entry_words: usize,
        words: fn() -> Vec<u32>,
    ) -> Self {
        Self { name, entries: 256, entry_words, is_rotated: true, words: LazyLock::new(words) }
    }

    #[inline(always)]
    pub(crate) fn page(&'static self, number: usize) -> Page {
        Page { table: self, number: number as u8 }
    }
}

/// The words of a [rotated](Table::rotated) table, from the bytes of its first page's entries.
pub(crate) fn rotated_pages<const BYTES: usize>(entry: impl Fn(u8) -> [u8; BYTES]) -> Vec<u32> {
    let mut words = Vec::new();
    for page in 0..4 {
        for mut bytes in (0..=u8::MAX).map(&entry) {
            bytes.rotate_right(page);
            words.extend(crate::word::words_of(&bytes));
        }
    }
    words
}

/// What one look-up reads from.
#[derive(Clone, Copy)]
pub(crate) struct Page {
    pub table: &'static Table,
    pub number: u8,
}

impl Page {
    #[inline(always)]
    pub(crate) fn words(self) -> &'static [u32] {
        let length = self.table.entries * self.table.entry_words;
        &self.table.words[usize::from(self.number) * length..][..length]
    }

    /// The entry that byte `byte` of `word` names.
    #[inline(always)]
    pub(crate) fn entry(self, word: u32, byte: usize) -> &'static [u32] {
        let width = self.table.entry_words;
        &self.words()[usize::from(word.to_le_bytes()[byte]) * width..][..width]
    }
}

impl PartialEq for Page {
    fn eq(&self, other: &Self) -> bool {
        (self.table.name, self.number) == (other.table.name, other.number)
    }
}

impl Eq for Page {}

impl Hash for Page {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.number.hash(state);
    }
}

impl fmt::Debug for Page {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "page {} of {}", self.number, self.table.name)
    }
}

/// The product of two bytes in the field of 256 elements whose polynomial is x^8 + `low_terms`.
pub(crate) fn field_product(mut a: u8, b: u8, low_terms: u8) -> u8 {
    let mut product = 0;
    for bit in 0..8 {
        product ^= a * (b >> bit & 1);
        a = (a << 1) ^ ((a >> 7) * low_terms);
    }
    product
}
