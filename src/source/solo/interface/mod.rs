//! The calls by which a node is mined. The algorithm's layout decides which.

mod coinbase;
mod getblocktemplate;
mod getwork;

use std::time::Duration;

use hashloom_kernels::{Accept, Layout};
use serde_json::Value;

pub(super) use self::getblocktemplate::Parts;
use super::SoloSettings;
use super::block::BlockTemplate;
use super::error::NodeError;
use super::json::Fields;
use super::settings::NodeSettings;
use super::verdict::Answer;
use crate::work::Algorithm;

pub(super) const ALL: [&dyn Interface; 2] =
    [&getblocktemplate::GetBlockTemplate, &getwork::GetWork];

pub(super) fn fitting(algorithm: &Algorithm) -> Option<&'static dyn Interface> {
    let fitting = ALL.into_iter().find(|interface| interface.layout() == *algorithm.layout());
    fitting.filter(|_| algorithm.rule().accept == Accept::AtMost)
}

pub(super) trait Interface: Sync {
    fn layout(&self) -> Layout;

    /// Finds what is wrong with the way that the reward is named.
    fn check_payout(&self, settings: &SoloSettings) -> Result<(), String>;

    /// How long a template is mined if the tip stays.
    fn refresh_interval(&self) -> Duration;

    /// The method and its parameters. `algorithm` is for a node that has to be told which it is.
    fn template_call(
        &self,
        settings: &NodeSettings,
        algorithm: Option<&str>,
        long_poll_id: Option<&str>,
    ) -> (&'static str, Value);

    fn read_template(
        &self,
        settings: &SoloSettings,
        offer: &Fields,
    ) -> Result<BlockTemplate, String>;

    /// It takes a block's hex as its one parameter.
    fn submit_method(&self) -> &'static str;

    /// If so, any node of the chain can take a block, not only the one that gave its template.
    fn sends_whole_blocks(&self) -> bool;

    /// What the reply to that method means. An error is the node's own trouble.
    fn read_answer(&self, reply: Result<Value, NodeError>) -> Result<Answer, NodeError>;
}
