//! One table of the file. It hands its keys to serde, points at the one that is wrong or unknown,
//! and writes down the settings in force.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use serde::de::value::MapDeserializer;
use serde::de::{DeserializeOwned, Visitor};
use serde::{Deserializer, Serialize};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::document::Problem;
use super::reader::Reader;
use crate::secret::Password;

/// Longer keys are cut short in messages.
const QUOTED_KEY_LETTERS: usize = 40;

#[derive(Clone)]
struct Entry<'a> {
    key: &'a str,
    at: usize,
    value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Entry<'a> {
    fn reader(&self) -> Reader<'a> {
        Reader(Cow::Borrowed(self.value.get_ref()))
    }

    /// Letter case and hyphens do not matter in a key.
    fn plain_key(&self) -> String {
        self.key.to_lowercase().replace('-', "_")
    }
}

#[derive(Clone)]
pub(super) struct Section<'a> {
    /// Such as `[[pool]]`; empty at the top of the file.
    heading: String,
    at: Option<usize>,
    /// In the file's order.
    entries: Vec<Entry<'a>>,
    /// Where relative paths start.
    folder: &'a Path,
    known_keys: Vec<String>,
    /// The settings in force, as TOML.
    shown: String,
}

impl<'a> Section<'a> {
    pub(super) fn top(table: &'a DeTable<'a>, folder: &'a Path) -> Self {
        let entry = |(key, value): (&'a Spanned<_>, _)| Entry {
            key: AsRef::<str>::as_ref(key.get_ref()),
            at: key.span().start,
            value,
        };
        let mut entries: Vec<Entry> = table.iter().map(entry).collect();
        entries.sort_by_key(|entry| entry.at);
        Self { entries, ..Self::empty(String::new(), folder) }
    }

    fn empty(heading: String, folder: &'a Path) -> Self {
        let (entries, known_keys, shown) = Default::default();
        Self { heading, at: None, entries, folder, known_keys, shown }
    }

    /// A table that the file does not have.
    pub(super) fn imply(&self, heading: &str) -> Self {
        Self::empty(heading.into(), self.folder)
    }

    /// Takes the keys of `model` that `is_inherited` picks.
    pub(super) fn inherit(&mut self, model: Option<&Self>, is_inherited: impl Fn(&str) -> bool) {
        let entries = model.iter().flat_map(|model| &model.entries);
        self.entries.extend(entries.filter(|entry| is_inherited(&entry.plain_key())).cloned());
    }

    fn entry(&mut self, key: &str) -> Result<Option<Entry<'a>>, Problem> {
        self.known_keys.push(key.into());
        let mut matches = self.entries.iter().filter(|entry| entry.plain_key() == key);
        match (matches.next(), matches.next()) {
            (_, Some(second)) => Err(Problem {
                at: Some(second.at),
                message: format!("`{key}` is here twice, in two spellings; keep one"),
            }),
            (first, None) => Ok(first.cloned()),
        }
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.entries.iter().any(|entry| entry.plain_key() == key)
    }

    pub(super) fn is_in_file(&self) -> bool {
        self.at.is_some()
    }

    /// Starts a relative path from this table at the file's folder.
    pub(super) fn anchor(&self, path: &mut Option<PathBuf>) {
        *path = path.take().map(|path| self.folder.join(path));
    }

    /// The keys that are fields of `T`. Several types may each take their part of one table.
    pub(super) fn read<T: DeserializeOwned>(&mut self) -> Result<T, Problem> {
        T::deserialize(self)
    }

    pub(super) fn get<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>, Problem> {
        let value = self.entry(key)?.map(|entry| T::deserialize(entry.reader()));
        value.transpose().map_err(|wanted| self.refuse(key, wanted))
    }

    /// Unlike other text, a password keeps the spaces around it.
    pub(super) fn password(&mut self, key: &str) -> Result<Option<Password>, Problem> {
        let value = self.entry(key)?.map(|entry| entry.reader().exact_text().map(Password::new));
        value.transpose().map_err(|wanted| self.refuse(key, wanted))
    }

    pub(super) fn require<T: DeserializeOwned>(
        &mut self,
        key: &str,
        example: &str,
    ) -> Result<T, Problem> {
        if let Some(value) = self.get(key)? {
            return Ok(value);
        }
        let misspelt = self.entries.iter().find(|entry| slips(&entry.plain_key(), key).is_some());
        let message = format!("{} needs a line such as {key} = {example:?}", self.heading);
        Err(misspelt.map_or(Problem { at: self.at, message }, |entry| self.unknown(entry)))
    }

    /// Writes down each field of `settings` that is set.
    pub(super) fn show(&mut self, settings: &impl Serialize) {
        // Only a path that is not UTF-8 cannot be written.
        let text = toml::to_string(settings).unwrap_or_default();
        self.shown.extend(text.split_inclusive('\n').filter(|line| !line.ends_with(" = []\n")));
    }

    pub(super) fn show_key(&mut self, key: &str, value: impl Serialize) {
        self.show(&BTreeMap::from([(key, value)]));
    }

    /// Points at the key's value, or at the table if it lacks the key.
    pub(super) fn refuse(&self, key: &str, message: impl Display) -> Problem {
        let entry = self.entries.iter().find(|entry| entry.plain_key() == key);
        let at = entry.map(|entry| entry.value.span().start).or(self.at);
        Problem { at, message: format!("{key}: {message}") }
    }

    pub(super) fn ensure(
        &self,
        holds: bool,
        key: &str,
        otherwise: impl Display,
    ) -> Result<(), Problem> {
        if holds { Ok(()) } else { Err(self.refuse(key, otherwise)) }
    }

    fn of_value(
        heading: String,
        value: &'a Spanned<DeValue<'a>>,
        folder: &'a Path,
    ) -> Result<Self, Problem> {
        let at = Some(value.span().start);
        let DeValue::Table(table) = value.get_ref() else {
            let message = format!("this has to be a table: a line {heading}, with keys under it");
            return Err(Problem { at, message });
        };
        Ok(Self { heading, at, ..Self::top(table, folder) })
    }

    /// `[key]`, which is empty if the file lacks it.
    fn table(&mut self, key: &str) -> Result<Self, Problem> {
        let heading = format!("[{key}]");
        match self.entry(key)? {
            Some(entry) => Self::of_value(heading, entry.value, self.folder),
            None => Ok(Self::empty(heading, self.folder)),
        }
    }

    /// Reads `[key]`, and has `complete` check it and lay the flags over it.
    pub(super) fn read_table<T: DeserializeOwned + Serialize>(
        &mut self,
        key: &str,
        complete: impl FnOnce(&mut T, &Self) -> Result<(), Problem>,
    ) -> Result<T, Problem> {
        let mut table = self.table(key)?;
        let mut settings = table.read()?;
        table.finish()?;
        complete(&mut settings, &table)?;
        table.show(&settings);
        self.show_tables(&table.with_heading()?);
        Ok(settings)
    }

    /// Each `[[key]]`, made as it is wanted. A lone `[key]` means the same.
    pub(super) fn tables(
        &mut self,
        key: &str,
    ) -> Result<impl Iterator<Item = Result<Self, Problem>> + use<'a>, Problem> {
        let items = self.entry(key)?.map_or(&[][..], |Entry { value, .. }| {
            value.get_ref().as_array().map_or(std::slice::from_ref(value), AsRef::as_ref)
        });
        let (heading, folder) = (format!("[[{key}]]"), self.folder);
        Ok(items.iter().map(move |item| Self::of_value(heading.clone(), item, folder)))
    }

    /// Each `[key.NAME]`, with its name.
    pub(super) fn named_tables(
        &mut self,
        key: &'static str,
    ) -> Result<impl Iterator<Item = Result<(&'a str, Self), Problem>> + use<'a>, Problem> {
        let Self { entries, folder, .. } = self.table(key)?;
        let named = move |entry: Entry<'a>| {
            let (name, value) = (entry.key.trim(), entry.value);
            let shown = match value.get_ref() {
                DeValue::Table(_) => toml::Value::from(name).to_string(),
                _ => "NAME".into(),
            };
            Ok((name, Self::of_value(format!("[{key}.{shown}]"), value, folder)?))
        };
        Ok(entries.into_iter().map(named))
    }

    /// Adds the text of finished tables to the settings that this one shows.
    pub(super) fn show_tables(&mut self, text: &str) {
        self.shown += text;
    }

    /// Finishes a table that is inside another, and gives its settings.
    pub(super) fn with_heading(&self) -> Result<String, Problem> {
        let Self { heading, shown, .. } = self;
        self.finish()?;
        Ok(if shown.is_empty() { String::new() } else { format!("\n{heading}\n{shown}") })
    }

    /// Finishes the top of the file, and gives all the settings.
    pub(super) fn take_shown(&mut self) -> Result<String, Problem> {
        self.finish().map(|()| std::mem::take(&mut self.shown))
    }

    /// Fails if the table has a key that nobody asked for.
    pub(super) fn finish(&self) -> Result<(), Problem> {
        match self.entries.iter().find(|entry| !self.known_keys.contains(&entry.plain_key())) {
            Some(entry) => Err(self.unknown(entry)),
            None => Ok(()),
        }
    }

    fn unknown(&self, entry: &Entry) -> Problem {
        let key: String = entry.plain_key().chars().take(QUOTED_KEY_LETTERS).collect();
        let near = self.known_keys.iter().filter_map(|known| Some((slips(&key, known)?, known)));
        let likeness = |known: &&String| (strsim::jaro_winkler(&key, known) * 1e3) as u32;
        let hint = match (key.as_str(), near.min()) {
            ("algorithm" | "devices" | "threads" | "tune", _) => {
                "move it above the first [table]".into()
            }
            ("url" | "user" | "password", _) => "move it under a line [[pool]]".into(),
            (_, Some((_, known))) => format!("did you mean `{known}`?"),
            (_, None) => {
                let nearest = self.known_keys.iter().max_by_key(likeness).map_or("", |key| key);
                format!("the nearest is `{nearest}`, or it may belong in another table")
            }
        };
        let place = if self.heading.is_empty() { "outside any table" } else { "in " };
        let message =
            format!("unknown key `{}` {place}{}; {hint}", key.escape_debug(), self.heading);
        Problem { at: Some(entry.at), message }
    }
}

impl<'de> Deserializer<'de> for &mut Section<'_> {
    type Error = Problem;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        let mut given = Vec::new();
        for &key in keys {
            given.extend(self.entry(key)?.map(|entry| (key, entry.reader())));
        }
        // Serde stops at the first bad value, so the key that it took last is the one at fault.
        let mut last_key = "";
        let read = visitor
            .visit_map(MapDeserializer::new(given.into_iter().inspect(|(key, _)| last_key = key)));
        read.map_err(|wanted| self.refuse(last_key, wanted))
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        self.deserialize_struct("", &[], visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

/// The number of slips that turn one key into the other, if it is small.
fn slips(typed: &str, known: &str) -> Option<usize> {
    let close_in_length = typed.len().abs_diff(known.len()) <= 2;
    close_in_length.then(|| strsim::osa_distance(typed, known)).filter(|&slips| slips <= 2)
}
