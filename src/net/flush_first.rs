//! A stream that is given nothing more to write until it has sent what it has.
//!
//! Each try at a write makes TLS queue its answer to a peer's key update, even if its buffer is
//! full. A peer that kept asking, and never read, would fill the memory with those.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub(crate) struct FlushFirst<S>(pub S);

impl<S: AsyncRead + Unpin> AsyncRead for FlushFirst<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for FlushFirst<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.as_mut().poll_flush(context))?;
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt, BufWriter, duplex};

    use super::*;

    #[tokio::test]
    async fn a_buffer_gets_no_more_until_the_peer_has_taken_what_is_in_it() {
        let (ours, mut theirs) = duplex(2);
        let mut stream = FlushFirst(BufWriter::new(ours));
        stream.write_all(b"abc").await.unwrap();
        assert!(stream.write(b"d").now_or_never().is_none());
        theirs.read_u16().await.unwrap();
        stream.write_all(b"d").await.unwrap();
        assert_eq!(stream.0.buffer(), b"d");
    }
}
