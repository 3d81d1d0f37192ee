//! How long a WebSocket's messages say that they are. tungstenite sets the memory for a frame aside
//! as soon as it has the header.

use std::io::Cursor;

use tokio_tungstenite::tungstenite::protocol::frame::FrameHeader;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};

#[derive(Default)]
pub(super) struct MessageLengths {
    /// As much as has come.
    header: Vec<u8>,
    rest_of_frame: usize,
    /// Of the frames so far.
    message: usize,
    pub longest: usize,
}

impl MessageLengths {
    /// Takes the next bytes of the stream.
    pub(super) fn follow(&mut self, mut bytes: &[u8]) {
        loop {
            let passed = self.rest_of_frame.min(bytes.len());
            self.rest_of_frame -= passed;
            let Some((&byte, later)) = bytes[passed..].split_first() else { return };
            self.header.push(byte);
            bytes = later;
            // tungstenite meets any error too, and ends the connection.
            let Some(parsed) = FrameHeader::parse(&mut Cursor::new(&self.header)).transpose()
            else {
                continue;
            };
            self.header.clear();
            let Ok((header, length)) = parsed else { return };
            self.rest_of_frame = length.try_into().unwrap_or(usize::MAX);
            self.message = match header.opcode {
                OpCode::Data(Data::Continue) => self.message.saturating_add(self.rest_of_frame),
                OpCode::Data(_) => self.rest_of_frame,
                OpCode::Control(_) => self.message,
            };
            self.longest = self.longest.max(self.message).max(self.rest_of_frame);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_as_long_as_its_frames_say_however_it_is_cut() {
        let frame = |kind: u8, length: u8| {
            [&[kind, 0x80 | length][..], &vec![0xff; 4 + usize::from(length)]].concat()
        };
        let sent =
            [frame(0x81, 100), frame(0x01, 70), frame(0x89, 9), frame(0x80, 50), frame(0x82, 0)]
                .concat();
        for size in 1..sent.len() {
            let mut lengths = MessageLengths::default();
            sent.chunks(size).for_each(|piece| lengths.follow(piece));
            assert_eq!(lengths.longest, 120);
            lengths.follow(&[0x81, 0xfe, 0x40, 0, 0, 0, 0, 0]);
            assert_eq!(lengths.longest, 16 << 10);
        }
    }
}
