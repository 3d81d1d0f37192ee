//! Where the records of a TLS stream end.
//!
//! rustls gives back the buffer of a long record only if a read ends where a record does. A peer
//! that always sent a byte of the next one would keep it, uncounted.

/// A type, a version, and the length of what follows.
const HEADER_BYTES: usize = 5;

#[derive(Default)]
pub(crate) struct TlsRecords {
    header: [u8; HEADER_BYTES],
    header_bytes_seen: usize,
    rest: usize,
}

impl TlsRecords {
    /// `None` between records, and inside a header.
    pub(super) fn rest_of_record(&self) -> Option<usize> {
        Some(self.rest).filter(|&rest| rest > 0)
    }

    /// Takes the next bytes of the stream.
    pub(super) fn follow(&mut self, mut bytes: &[u8]) {
        loop {
            let passed = self.rest.min(bytes.len());
            self.rest -= passed;
            let Some((&byte, later)) = bytes[passed..].split_first() else { return };
            (self.header[self.header_bytes_seen], bytes) = (byte, later);
            self.header_bytes_seen = (self.header_bytes_seen + 1) % HEADER_BYTES;
            if self.header_bytes_seen == 0 {
                self.rest = u16::from_be_bytes([self.header[3], self.header[4]]).into();
            }
        }
    }
}
