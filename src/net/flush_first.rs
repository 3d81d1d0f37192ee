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
    use std::sync::Arc;

    use futures_util::FutureExt;
    use rustls::{ClientConfig, RootCertStore, ServerConfig};
    use tokio::io::{AsyncReadExt, AsyncWriteExt, BufWriter, DuplexStream, duplex};
    use tokio::task::unconstrained;
    use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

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

    #[expect(deprecated, reason = "any provider will do, and only ring is built")]
    async fn tls_pair() -> (client::TlsStream<DuplexStream>, server::TlsStream<DuplexStream>) {
        let made = rcgen::generate_simple_self_signed(["pool".into()]).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(made.cert.der().clone()).unwrap();
        let client = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
        let server = ServerConfig::builder().with_no_client_auth();
        let server = server.with_single_cert(vec![made.cert.into()], made.signing_key.into());
        let (ours, theirs) = duplex(4096);
        let ours = TlsConnector::from(Arc::new(client)).connect("pool".try_into().unwrap(), ours);
        tokio::try_join!(ours, TlsAcceptor::from(Arc::new(server.unwrap())).accept(theirs)).unwrap()
    }

    /// What TLS holds unsent, once a peer that never reads has asked for so many key updates.
    async fn unsent_after(updates: usize, is_wrapped: bool) -> usize {
        let (mut ours, mut theirs) = tls_pair().await;
        assert!(ours.write_all(&vec![0; 1 << 20]).now_or_never().is_none());
        for _ in 0..updates {
            theirs.get_mut().1.refresh_traffic_keys().unwrap();
            theirs.write_u8(0).await.unwrap();
            ours.read_u8().await.unwrap();
            let _tried = match is_wrapped {
                true => FlushFirst(&mut ours).write(b"x").now_or_never(),
                false => ours.write(b"x").now_or_never(),
            };
        }
        ours.get_mut().1.process_new_packets().unwrap().tls_bytes_to_write()
    }

    #[tokio::test]
    async fn answers_to_key_updates_do_not_pile_up_as_they_do_in_bare_tls() {
        let unsent = |updates, is_wrapped| unconstrained(unsent_after(updates, is_wrapped));
        assert_eq!(unsent(200, true).await, unsent(1, true).await);
        assert!(unsent(200, false).await > unsent(1, false).await + 4000);
    }
}
