//! A bound on the memory of the replies that clients have yet to take.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const SHARED_BYTES: usize = 16 << 20;
/// More than a usual rig's longest reply, so no other client can keep one out.
const FREE_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub(super) struct UnreadReplies(Arc<Semaphore>);

struct Counted {
    text: String,
    _room: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

impl UnreadReplies {
    pub(super) fn new() -> Self {
        Self(Arc::new(Semaphore::new(SHARED_BYTES)))
    }

    /// A body that counts until it is dropped. One that is longer than the limit has to be alone.
    pub(super) fn admit(&self, text: String) -> Result<Bytes, String> {
        let owed = text.len().saturating_sub(FREE_BYTES).min(SHARED_BYTES);
        let _room = self.0.clone().try_acquire_many_owned(owed as u32).map_err(|_| {
            let limit = SHARED_BYTES >> 20;
            format!("other clients' unread replies are at their limit of {limit} MiB; try again\n")
        })?;
        Ok(Bytes::from_owner(Counted { text, _room }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_long_replies_are_refused_and_only_until_the_others_are_taken() {
        let unread = UnreadReplies::new();
        let admit = |bytes| unread.admit("a".repeat(bytes)).map(|body| (body.len(), body));
        let (length, huge) = admit(2 * SHARED_BYTES).unwrap();
        assert_eq!(length, 2 * SHARED_BYTES);
        assert!(admit(FREE_BYTES).is_ok());
        assert!(admit(FREE_BYTES + 1).unwrap_err().contains("limit of 16 MiB"));
        drop(huge);
        assert!(admit(FREE_BYTES + 1).is_ok());
    }
}
