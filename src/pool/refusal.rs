//! How the pool says no.

/// Stratum's error code, and a reason.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Refusal(pub u8, pub &'static str);

impl Refusal {
    pub(super) const STALE: Self = Self(21, "job not found");
    pub(super) const DUPLICATE: Self = Self(22, "duplicate share");
    pub(super) const WEAK: Self = Self(23, "low difficulty share");
    pub(super) const UNAUTHORIZED: Self = Self(24, "unauthorized worker");
    pub(super) const NOT_SUBSCRIBED: Self = Self(25, "not subscribed");

    pub(super) const fn other(reason: &'static str) -> Self {
        Self(20, reason)
    }
}
