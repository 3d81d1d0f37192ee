//! Why an upstream has no work for us. "It" is the server.

use std::time::Duration;

use crate::net::{NetError, Url};

/// The text may hold the server's own words, so it is quoted before it is shown.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Disconnect {
    #[error(transparent)]
    Network(#[from] NetError),
    #[error("it sent {missing} in {limit:?}")]
    Timeout { missing: &'static str, limit: Duration },
    /// What cannot be read or used, and why.
    #[error("{0}")]
    Unusable(String),

    #[error("it does not speak Stratum; check the scheme and port. It sent: {0}")]
    NotStratum(String),
    /// With the sign of it, and the way out.
    #[error("{0}")]
    WrongDialect(String),
    #[error(
        "{0} before it answered the subscription; check the port, whether it needs \
         stratum+ssl://, and that it is a pool for this algorithm"
    )]
    HungUpOnSubscription(NetError),
    #[error(
        "{0} in answer to the login, as some pools do to a user that they cannot pay; check the \
         user, which is often a wallet address, and the password"
    )]
    HungUpOnLogin(NetError),
    #[error("it refused the subscription: {0}; if it admits only known miners, set user_agent")]
    SubscriptionRefused(String),
    #[error("it refused the login ({0}); check the user and password")]
    LoginRefused(String),
    /// Where the login is the first call, and also names the miner.
    #[error(
        "it refused the login ({0}); check the user and password, or if it admits only known \
         miners, set user_agent; a pool of another dialect refuses it too, so check -a"
    )]
    LoginOrAgentRefused(String),
    #[error("it answered no share in {0:?} (reply_timeout)")]
    SharesUnanswered(Duration),
    #[error("it went on refusing shares for {0:?}")]
    SharesRejected(Duration),
    #[error("it has stopped reading")]
    StoppedReading,
    #[error("it redirected")]
    Redirected,
    #[error("it redirected more than {0} times in a row")]
    RedirectLoop(u32),
    #[error("after a redirect to {0}, {1}")]
    AfterRedirect(Box<Url>, Box<Disconnect>),
}

impl Disconnect {
    /// Whether it will most likely recur until someone changes a setting. Pools ban clients that
    /// keep trying, so the waits between such tries grow faster.
    pub(super) fn needs_the_operator(&self) -> bool {
        matches!(
            self,
            Self::NotStratum(_)
                | Self::WrongDialect(_)
                | Self::LoginRefused(_)
                | Self::LoginOrAgentRefused(_)
        )
    }
}
