//! Reads one table key by key, and writes down the settings in force as it goes.

use std::path::Path;
use std::time::Duration;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::document::Problem;
use super::value::{Seconds, Value};

/// Longer keys are cut short in messages.
const QUOTED_KEY_LETTERS: usize = 40;

#[derive(Clone)]
struct Entry<'a> {
    key: &'a str,
    at: usize,
    value: &'a Spanned<DeValue<'a>>,
}

impl Entry<'_> {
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

    /// A table that the file does not have, with the keys of `model` that `inherited` picks.
    pub(super) fn imply(
        &self,
        heading: &str,
        model: Option<&Self>,
        inherited: impl Fn(&str) -> bool,
    ) -> Self {
        let entries = model.iter().flat_map(|model| &model.entries);
        let entries = entries.filter(|entry| inherited(&entry.plain_key())).cloned().collect();
        Self { entries, ..Self::empty(heading.into(), self.folder) }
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

    pub(super) fn is_in_file(&self) -> bool {
        self.at.is_some()
    }

    pub(super) fn get<T: Value>(&mut self, key: &str) -> Result<Option<T>, Problem> {
        let Some(entry) = self.entry(key)? else { return Ok(None) };
        let value = T::read(entry.value.get_ref(), self.folder);
        value.map(Some).map_err(|message| self.refuse(key, message))
    }

    pub(super) fn require<T: Value>(&mut self, key: &str, example: &str) -> Result<T, Problem> {
        self.get(key)?.ok_or_else(|| {
            let misspelt = |entry: &&Entry| distance(&entry.plain_key(), key).is_some();
            match self.entries.iter().find(misspelt) {
                Some(entry) => self.unknown(entry),
                None => Problem {
                    at: self.at,
                    message: format!("{} needs a line such as {key} = {example:?}", self.heading),
                },
            }
        })
    }

    /// Changes `setting` if the table has the key, and shows it either way.
    pub(super) fn set<T: Value>(&mut self, key: &str, setting: &mut T) -> Result<(), Problem> {
        self.set_unless(None, key, setting)
    }

    /// As [`Self::set`], but a flag wins over the file.
    pub(super) fn set_unless<T: Value>(
        &mut self,
        flag: Option<T>,
        key: &str,
        setting: &mut T,
    ) -> Result<(), Problem> {
        if let Some(value) = flag.or(self.get(key)?) {
            *setting = value;
        }
        self.show(key, setting);
        Ok(())
    }

    /// As [`Self::set`], for a time that may be zero.
    pub(super) fn set_or_zero(&mut self, key: &str, time: &mut Duration) -> Result<(), Problem> {
        let mut seconds = Seconds(*time);
        self.set(key, &mut seconds)?;
        *time = seconds.0;
        Ok(())
    }

    pub(super) fn show(&mut self, key: &str, setting: &impl Value) {
        if let Some(value) = setting.show() {
            self.shown += &format!("{key} = {value}\n");
        }
    }

    /// Has `read` take keys that, unless `wanted`, have no effect and so are not shown.
    pub(super) fn show_only_if(
        &mut self,
        wanted: bool,
        read: impl FnOnce(&mut Self) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        let before = self.shown.len();
        read(self)?;
        if !wanted {
            self.shown.truncate(before);
        }
        Ok(())
    }

    /// Points at the key's value, or at the table if it lacks the key.
    pub(super) fn refuse(&self, key: &str, message: impl std::fmt::Display) -> Problem {
        let entry = self.entries.iter().find(|entry| entry.plain_key() == key);
        let at = entry.map(|entry| entry.value.span().start).or(self.at);
        Problem { at, message: format!("{key}: {message}") }
    }

    fn child(&self, heading: String, value: &'a Spanned<DeValue<'a>>) -> Result<Self, Problem> {
        let at = Some(value.span().start);
        match value.get_ref() {
            DeValue::Table(table) => Ok(Self { heading, at, ..Self::top(table, self.folder) }),
            _ => Err(Problem {
                at,
                message: format!("this has to be a table: a line {heading}, with keys under it"),
            }),
        }
    }

    /// `[key]`, which is empty if the file lacks it.
    fn table(&mut self, key: &str) -> Result<Self, Problem> {
        let heading = format!("[{key}]");
        match self.entry(key)? {
            Some(entry) => self.child(heading, entry.value),
            None => Ok(Self::empty(heading, self.folder)),
        }
    }

    /// Has `read` go through `[key]`, then closes it.
    pub(super) fn read_table<T>(
        &mut self,
        key: &str,
        read: impl FnOnce(&mut Self) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        let mut table = self.table(key)?;
        let settings = read(&mut table)?;
        self.close(&table).map(|()| settings)
    }

    /// Each `[[key]]`. A lone `[key]` means the same.
    pub(super) fn tables(&mut self, key: &str) -> Result<Vec<Self>, Problem> {
        let Some(Entry { value, .. }) = self.entry(key)? else { return Ok(Vec::new()) };
        let items = value.get_ref().as_array().map_or(std::slice::from_ref(value), AsRef::as_ref);
        items.iter().map(|item| self.child(format!("[[{key}]]"), item)).collect()
    }

    /// Each `[key.NAME]`, with its name.
    pub(super) fn named_tables(&mut self, key: &str) -> Result<Vec<(&'a str, Self)>, Problem> {
        let group = self.table(key)?;
        let named = |entry: &Entry<'a>| {
            let (name, value) = (entry.key.trim(), entry.value);
            let shown = match value.get_ref() {
                DeValue::Table(_) => toml::Value::from(name).to_string(),
                _ => "NAME".into(),
            };
            Ok((name, self.child(format!("[{key}.{shown}]"), value)?))
        };
        group.entries.iter().map(named).collect()
    }

    /// Ends the reading of a table below this one.
    pub(super) fn close(&mut self, child: &Self) -> Result<(), Problem> {
        let shown = child.finish()?;
        if !shown.is_empty() {
            self.shown += &format!("\n{}\n{shown}", child.heading);
        }
        Ok(())
    }

    /// The settings in force, unless the table has a key that nobody asked for.
    pub(super) fn finish(&self) -> Result<&str, Problem> {
        match self.entries.iter().find(|entry| !self.known_keys.contains(&entry.plain_key())) {
            Some(entry) => Err(self.unknown(entry)),
            None => Ok(&self.shown),
        }
    }

    fn unknown(&self, entry: &Entry) -> Problem {
        let key: String = entry.plain_key().chars().take(QUOTED_KEY_LETTERS).collect();
        let near = self.known_keys.iter().filter_map(|known| Some((distance(&key, known)?, known)));
        let likeness = |known: &&String| (strsim::jaro_winkler(&key, known) * 1e3) as u32;
        let hint = match (key.as_str(), near.min()) {
            ("algorithm" | "devices" | "threads", _) => "move it above the first [table]".into(),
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

/// The number of slips that turn one key into the other, if it is small.
fn distance(typed: &str, known: &str) -> Option<usize> {
    let close_in_length = typed.len().abs_diff(known.len()) <= 2;
    close_in_length.then(|| strsim::osa_distance(typed, known)).filter(|&slips| slips <= 2)
}
