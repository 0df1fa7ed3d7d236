//! A relay for a cluster's bus that can cut one node off from the rest.
//!
//! A plain proxy won't do: the links that a node opens arrive at the other nodes' ports, and only
//! the sender's id in the first message tells them from the rest.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, RwLock};
use std::thread;

use crate::Port;
use crate::port::loopback;

/// Where a bus message has its sender's id.
const SENDER: Range<usize> = 40..80;

/// The way in to one node's bus port.
#[derive(Debug)]
pub(crate) struct BusRelay {
    state: Arc<State>,
    port: Port,
}

#[derive(Debug, Default)]
struct State {
    /// The ids of the nodes whose links are closed.
    barred: RwLock<Vec<String>>,
    stopped: AtomicBool,
}

impl BusRelay {
    pub(crate) fn start(target: u16) -> Self {
        let port = Port::reserve();
        let listener = TcpListener::bind(loopback(port.number())).expect("bind the bus relay");
        let state = Arc::<State>::default();
        let shared = Arc::clone(&state);
        thread::spawn(move || {
            let running = |_: &TcpStream| !shared.stopped.load(Ordering::SeqCst);
            for peer in listener.incoming().flatten().take_while(running) {
                let state = Arc::clone(&shared);
                thread::spawn(move || state.relay(&peer, target));
            }
        });
        Self { state, port }
    }

    pub(crate) fn port(&self) -> u16 {
        self.port.number()
    }

    /// Closes links from these nodes, and from no others, at their next message.
    pub(crate) fn bar(&self, senders: &[String]) {
        *self.state.barred.write().unwrap() = senders.to_vec();
    }
}

impl Drop for BusRelay {
    fn drop(&mut self) {
        self.state.stopped.store(true, Ordering::SeqCst);
        // Wakes the accepting thread.
        let _ = TcpStream::connect(loopback(self.port()));
    }
}

impl State {
    fn relay(&self, mut peer: &TcpStream, target: u16) -> io::Result<()> {
        let mut header = [0; SENDER.end];
        peer.read_exact(&mut header)?;
        let sender = &header[SENDER];
        let node = TcpStream::connect(loopback(target))?;
        thread::scope(|scope| {
            scope.spawn(|| self.pump(&node, peer, sender));
            self.pump(header.chain(peer), &node, sender)
        })
    }

    fn pump(&self, mut from: impl Read, mut to: &TcpStream, sender: &[u8]) -> io::Result<()> {
        let mut buffer = [0; 16 * 1024];
        to.set_nodelay(true)?;
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let barred = self
                .barred
                .read()
                .unwrap()
                .iter()
                .any(|id| id.as_bytes() == sender);
            if barred || to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        to.shutdown(Shutdown::Both)
    }
}
