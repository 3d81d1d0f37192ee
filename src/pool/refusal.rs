//! How the pool says no, and when it has had to too often.

/// How a share ended. An accepted one stands for so many hashes.
pub(super) type Verdict = Result<f64, Refusal>;

/// Stratum's error code, and a reason.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Refusal(pub u8, pub &'static str);

impl Refusal {
    pub(super) const STALE: Self = Self(21, "job not found");
    pub(super) const DUPLICATE: Self = Self(22, "duplicate share");
    pub(super) const WEAK: Self = Self(23, "low difficulty share");
    pub(super) const UNAUTHORIZED: Self = Self(24, "unauthorized worker");
    pub(super) const NOT_SUBSCRIBED: Self = Self(25, "not subscribed");
    pub(super) const NO_SHARE: Self =
        Self::other("a share is a list of strings: the worker, the job, ...");

    pub(super) const fn other(reason: &'static str) -> Self {
        Self(20, reason)
    }
}

/// How much nonsense a miner has sent lately. It is dropped after 100 bad shares, 1,000 stale ones
/// or 5 refused logins. Each accepted share makes up for one bad one.
#[derive(Default)]
pub(super) struct Strikes(u32);

impl Strikes {
    const LIMIT: u32 = 1000;
    const BAD_SHARE: u32 = 10;
    /// A sound miner sends a burst of these at each new block.
    const STALE_SHARE: u32 = 1;
    /// It may have cost the node a call.
    const REFUSED_LOGIN: u32 = 200;

    pub(super) fn count_share(&mut self, verdict: Verdict) {
        self.0 = match verdict {
            Ok(_) => self.0.saturating_sub(Self::BAD_SHARE),
            Err(Refusal::STALE) => self.0.saturating_add(Self::STALE_SHARE),
            Err(_) => self.0.saturating_add(Self::BAD_SHARE),
        };
    }

    pub(super) fn count_refused_login(&mut self) {
        self.0 = self.0.saturating_add(Self::REFUSED_LOGIN);
    }

    /// One that is repeated or malformed, and so needs no vetting.
    pub(super) fn count_needless_login(&mut self) {
        self.0 = self.0.saturating_add(Self::BAD_SHARE);
    }

    pub(super) fn are_too_many(&self) -> bool {
        self.0 >= Self::LIMIT
    }
}
