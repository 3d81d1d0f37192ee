//! Passwords, and how they are kept out of whatever is shown.

mod hiding;

use secrecy::{ExposeSecret, SecretString};
use serde::{Serialize, Serializer};

pub(crate) use self::hiding::{HIDDEN, Secrets, steers_display};

/// What miners send where there is no password.
pub(crate) const NO_PASSWORD: &str = "x";
/// What `check` prints for a password.
const UNSHOWN: &str = "<hidden>";

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Login {
    pub user: String,
    pub password: Password,
}

impl Login {
    /// The name and the password, if the user looks like `name:password` or `name -p password`.
    pub(crate) fn password_in_user(&self) -> Option<(&str, &str)> {
        let marks = [":", " -p ", " --pass ", " --password "];
        let (name, rest) = marks.iter().find_map(|mark| self.user.split_once(mark))?;
        // As in `bitcoincash:ADDRESS.rig` and `solo:ADDRESS`.
        let is_address = rest.bytes().take_while(u8::is_ascii_alphanumeric).count() >= 26;
        (!is_address).then_some((name, rest))
    }

    /// The user, without any password that was typed into it.
    pub(crate) fn shown_user(&self) -> String {
        let hide = |(_, typed): (&str, &str)| {
            self.user[..self.user.len() - typed.len()].to_owned() + UNSHOWN
        };
        self.password_in_user().map_or_else(|| self.user.clone(), hide)
    }
}

/// It never prints, but can be compared, so that a reload sees a change.
#[derive(Debug, Clone)]
pub(crate) struct Password(SecretString);

impl Password {
    pub(crate) fn new(text: &str) -> Self {
        Self(text.into())
    }

    pub(crate) fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

impl PartialEq for Password {
    fn eq(&self, other: &Self) -> bool {
        self.expose() == other.expose()
    }
}

impl Serialize for Password {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(UNSHOWN)
    }
}
