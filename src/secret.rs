//! Passwords, and how they are kept out of whatever is shown.

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

pub(crate) const HIDDEN: &str = "[hidden]";
/// A shorter password, such as the customary `x`, would match all over ordinary text.
const SHORTEST_SECRET: usize = 4;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) struct Login {
    pub user: String,
    pub password: Password,
}

/// It never prints, but can be compared, so that a reload sees a change.
#[derive(Debug, Clone, Deserialize)]
pub(crate) struct Password(SecretString);

impl Password {
    pub(crate) fn new(text: &str) -> Self {
        Self(text.into())
    }

    pub(crate) fn expose(&self) -> &str {
        self.0.expose_secret()
    }

    fn hide_in(&self, text: &str) -> String {
        if self.expose().len() < SHORTEST_SECRET {
            return text.to_owned();
        }
        let in_json = Value::from(self.expose()).to_string();
        text.replace(&in_json[1..in_json.len() - 1], HIDDEN).replace(self.expose(), HIDDEN)
    }

    /// A server's words, fit for a log or a status: short, on one line, and without the password,
    /// which some servers repeat.
    pub(crate) fn quote(&self, text: &str, most_chars: usize) -> String {
        // JSON can spell any letter as an escape. Printing it again undoes that.
        let respelled = serde_json::from_str(text).map(|json: Value| json.to_string());
        let revealing = respelled.ok().filter(|json| self.hide_in(json) != *json);
        let mut shown = String::new();
        let hidden = self.hide_in(revealing.as_deref().unwrap_or(text));
        for (count, letter) in hidden.chars().enumerate() {
            match letter {
                _ if count == most_chars => return shown + "...",
                '"' | '\'' | '\\' => shown.push(letter),
                _ => shown.extend(letter.escape_debug()),
            }
        }
        shown
    }
}

impl PartialEq for Password {
    fn eq(&self, other: &Self) -> bool {
        self.expose() == other.expose()
    }
}

impl Serialize for Password {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str("<hidden>")
    }
}
