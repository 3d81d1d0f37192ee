//! The calls by which a node is mined. The algorithm's layout decides which.

mod coinbase;
mod getblocktemplate;
mod getwork;
mod merkle;

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hashloom_kernels::{Accept, Layout};
use serde_json::value::RawValue;

use super::SoloSettings;
use super::block::{Block, Hash256, Template};
use super::rpc::Node;
use super::store::Label;
use crate::source::disconnect::Disconnect;
use crate::source::status::Outcome;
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

    /// The method, and its parameters as JSON.
    fn template_call(
        &self,
        settings: &SoloSettings,
        long_poll_id: Option<&str>,
    ) -> (&'static str, String);

    /// By now the settings name the reward by its script. `result` is JSON, and is handed over so
    /// that the transactions can be decoded where they lie.
    fn read_template(&self, settings: &SoloSettings, result: String) -> Result<Template, String>;

    /// The hash by which nodes name the block, if it can be worked out here.
    fn block_id(&self, header: &[u8]) -> Option<Hash256>;

    /// It takes a block's hex as its one parameter.
    fn submit_method(&self) -> &'static str;

    /// If so, any node of the chain can take a block, not only the one that gave its template.
    fn sends_whole_blocks(&self) -> bool;

    /// What the reply to that method means, or why another try may help.
    fn read_verdict(&self, reply: Result<Box<RawValue>, Disconnect>)
    -> Result<Outcome, Disconnect>;

    fn submit<'a>(
        &'a self,
        node: &'a Node,
        _label: &'a Label,
        block: &'a Block,
    ) -> BoxFuture<'a, Result<Outcome, Disconnect>> {
        node.send(block).map(|reply| self.read_verdict(reply)).boxed()
    }
}
