//! From a host's name to its addresses, through a resolver that may hang.
//!
//! A look-up cannot be cancelled, so each has a thread of its own, apart from those that save
//! blocks. A name has one look-up at a time, whose answer goes to all who ask meanwhile.

use std::collections::BTreeMap;
use std::net::{SocketAddr, ToSocketAddrs};
use std::{io, thread};

use parking_lot::Mutex;
use tokio::sync::watch;

type Answer = Result<Vec<SocketAddr>, String>;

static UNDER_WAY: Mutex<BTreeMap<String, watch::Receiver<Option<Answer>>>> =
    Mutex::new(BTreeMap::new());

pub(super) async fn look_up(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    if let Ok(address) = host.parse() {
        return Ok(vec![SocketAddr::new(address, port)]);
    }
    let ask = |host: &str| {
        (host, 0).to_socket_addrs().map(Vec::from_iter).map_err(|error| error.to_string())
    };
    let mut answer = join_or_start(host, ask)?;
    let answer = answer.wait_for(Option::is_some).await.map_err(io::Error::other)?.clone();
    let mut addresses = answer.expect("it was waited for").map_err(io::Error::other)?;
    addresses.iter_mut().for_each(|address| address.set_port(port));
    Ok(addresses)
}

fn join_or_start(
    host: &str,
    ask: impl FnOnce(&str) -> Answer + Send + 'static,
) -> io::Result<watch::Receiver<Option<Answer>>> {
    let under_way = &mut *UNDER_WAY.lock();
    if let Some(answer) = under_way.get(host) {
        return Ok(answer.clone());
    }
    let ((sender, answer), name) = (watch::channel(None), host.to_owned());
    thread::Builder::new().spawn(move || {
        let found = ask(&name);
        UNDER_WAY.lock().remove(&name);
        sender.send_replace(Some(found));
    })?;
    under_way.insert(host.into(), answer.clone());
    Ok(answer)
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    async fn last_byte(mut answer: watch::Receiver<Option<Answer>>) -> String {
        let answer = answer.wait_for(Option::is_some).await.unwrap().clone();
        answer.unwrap().unwrap()[0].ip().to_string().replace("127.0.0.", "")
    }

    #[tokio::test]
    async fn a_name_that_hangs_holds_one_thread_and_no_other_name() {
        let at = |last: u8| Ok(vec![([127, 0, 0, last], 0).into()]);
        let (release, hang) = std::sync::mpsc::channel();
        let first = join_or_start("hung", move |_| at(hang.recv().unwrap())).unwrap();
        let second = join_or_start("hung", move |_| at(9)).unwrap();
        assert_eq!(last_byte(join_or_start("well", move |_| at(1)).unwrap()).await, "1");
        release.send(2).unwrap();
        assert_eq!([last_byte(first).await, last_byte(second).await], ["2", "2"]);
        assert_eq!(last_byte(join_or_start("hung", move |_| at(3)).unwrap()).await, "3");
    }

    #[test]
    fn an_address_needs_no_thread() {
        for host in ["127.0.0.1", "::1"] {
            let found = look_up(host, 80).now_or_never().unwrap().unwrap();
            assert_eq!(found, [SocketAddr::new(host.parse().unwrap(), 80)]);
        }
    }
}
