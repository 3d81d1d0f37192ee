//! The `[api]` table.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::DaemonFlags;
use super::document::Problem;
use super::section::Section;
use crate::input::{ListenAddress, keys, read_text};
use crate::secret::Password;

const DEFAULT_PORT: u16 = 4067;

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Api {
    pub listen: Option<ListenAddress>,
    #[serde(deserialize_with = "keys::path")]
    pub token_file: Option<PathBuf>,
}

impl Api {
    pub(super) fn complete(&mut self, table: &Section, flags: &DaemonFlags) -> Result<(), Problem> {
        let usual = ListenAddress((Ipv4Addr::LOCALHOST, DEFAULT_PORT).into());
        self.listen = flags.api.or(self.listen).or(table.is_in_file().then_some(usual));
        table.anchor(&mut self.token_file);
        self.token_file = flags.api_token_file.clone().or(self.token_file.take());
        if self.token_file.is_some() && self.listen.is_none() {
            return Err(Problem::in_flag("--api-token-file", "the API is off; give --api too"));
        }
        Ok(())
    }
}

impl super::Config {
    /// Reads the API's token. Only the daemon needs it, so other commands may lack the right to.
    pub(crate) fn api_token(&self) -> Result<Option<Password>, String> {
        let Some(path) = &self.api_token_file else { return Ok(None) };
        match read_text(path).map_err(|problem| format!("the API's token: {problem}"))?.trim() {
            token if !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()) => {
                Ok(Some(Password::new(token)))
            }
            _ => Err(format!(
                "the API's token in {} has to be one word in ASCII, such as `openssl rand -hex 16` prints",
                path.display()
            )),
        }
    }
}
