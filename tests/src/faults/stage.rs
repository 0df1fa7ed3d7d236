//! The servers of a run, and the faults that befall them.

use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::workload::{self, LEASE, WORKERS};
use super::{DataLoss, Stamp};
use crate::node::PEER;
use crate::{Cluster, Fault as Trouble, Node, PATIENCE, Pick, Proxy, Sentinel, Setup, millis};

/// Clients take up to this long to notice a replica that has come back, and until then a failover
/// can lose their locks. The manual says so; the run leaves that second free of faults.
const REPLICA_UNNOTICED: Duration = millis(1000);

/// The servers to run on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topology {
    /// One server, which each worker reaches over a link of its own.
    Single,
    /// A primary and a replica under three sentinels.
    Sentinel,
    /// Three primaries with a replica each.
    Cluster,
}

/// What can go wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// A worker gets SIGKILL, and another takes its place.
    KillHolder,
    /// A worker gets SIGSTOP, for half a lease or longer.
    PauseHolder,
    /// A link loses its replies, closes, and refuses connections for a while.
    Cut,
    /// A link is slow in one direction.
    Delay,
    /// A link carries nothing for a while, and then delivers it all late.
    BlackHole,
    /// A worker's open connections go silent for good, while new ones work.
    Silence,
    /// A primary is killed, and comes back without its data before anyone notices.
    RestartEmpty,
    /// A primary is killed, and its replica is promoted.
    Crash,
    /// An operator orders a failover.
    Switchover,
    /// A primary is cut off from its peers but not from clients, and its replica is promoted.
    Isolate,
    /// A slot moves to another primary, slowly.
    Migrate,
}

impl Topology {
    /// The faults of servers and links that apply.
    pub fn faults(self) -> &'static [Fault] {
        use Fault::*;
        match self {
            Self::Single => &[Cut, Delay, BlackHole, Silence, RestartEmpty],
            Self::Sentinel => &[
                Cut,
                Delay,
                BlackHole,
                RestartEmpty,
                Crash,
                Switchover,
                Isolate,
            ],
            Self::Cluster => &[
                Cut,
                Delay,
                BlackHole,
                RestartEmpty,
                Crash,
                Switchover,
                Isolate,
                Migrate,
            ],
        }
    }
}

pub(super) enum Stage {
    Single(Box<Node>, Box<[Proxy; WORKERS]>),
    Sentinel(Sentinel),
    Cluster(Cluster),
}

/// What a fault has left to repair.
pub(super) struct Damage {
    fault: Fault,
    node: usize,
    worker: usize,
    pub(super) loss: Option<DataLoss>,
}

impl Stage {
    pub(super) fn start(topology: Topology) -> Self {
        let setup = Setup {
            proxied: true,
            ..Setup::quick_failover()
        };
        match topology {
            Topology::Single => {
                let node = Node::start(&Setup::default());
                let links = [(); WORKERS].map(|()| Proxy::start(node.port()));
                Self::Single(node.into(), links.into())
            }
            Topology::Sentinel => Self::Sentinel(Sentinel::start_with(&setup)),
            Topology::Cluster => Self::Cluster(Cluster::start_with(&setup)),
        }
    }

    pub(super) fn urls(&self) -> [String; WORKERS] {
        std::array::from_fn(|worker| match self {
            Self::Single(_, links) => links[worker].url(),
            Self::Sentinel(sentinel) => sentinel.url(),
            Self::Cluster(cluster) => cluster.url(),
        })
    }

    /// Inflicts `fault` on the primary of a random name, or on the link of `worker`.
    /// Returns when Redis is writable again.
    pub(super) fn inflict(&mut self, fault: Fault, worker: usize, rng: &mut Rng) -> Damage {
        let name = rng.choice(workload::stems()).expect("names");
        let length = LEASE.mul_f64(0.2 + 1.3 * rng.f64());
        let node = self.primary(name);
        let mut loss = None;
        match (fault, &mut *self) {
            (Fault::Cut | Fault::Delay | Fault::BlackHole, stage) => {
                disturb(stage.link(node, worker), fault, length, rng);
                stage.settle();
            }
            (Fault::Silence, stage) => stage
                .link(node, worker)
                .inject(Pick::Existing, Trouble::BlackHole),
            (Fault::RestartEmpty, stage) => {
                let mut stems = workload::stems();
                stems.retain(|stem| stage.primary(stem) == node);
                let names = workload::names().filter(|name| stems.contains(&workload::stem(name)));
                let names = names.map(str::to_owned).collect();
                let start = Stamp::now();
                stage.node_mut(node).restart();
                loss = Some(DataLoss {
                    start,
                    end: Stamp::now(),
                    names,
                });
                stage.settle();
            }
            (Fault::Crash, stage) => {
                stage.node_mut(node).stop();
                stage.await_successor(node, name);
            }
            (Fault::Switchover, Self::Sentinel(sentinel)) => sentinel.fail_over(),
            (Fault::Switchover, Self::Cluster(cluster)) => cluster.fail_over(node),
            (Fault::Isolate, Self::Sentinel(sentinel)) => {
                sentinel.nodes[node].shut_out_peers();
                sentinel.await_successor(node);
            }
            (Fault::Isolate, Self::Cluster(cluster)) => {
                cluster.isolate(node);
                cluster.await_successor(node, name);
            }
            (Fault::Migrate, Self::Cluster(cluster)) => {
                let migration = cluster.begin_migration(name);
                sleep(length / 2);
                cluster.move_keys(migration);
                sleep(length / 2);
                cluster.finish_migration(migration);
            }
            _ => unreachable!("{fault:?} does not apply"),
        }
        Damage {
            fault,
            node,
            worker,
            loss,
        }
    }

    pub(super) fn repair(
        &mut self,
        Damage {
            fault,
            node,
            worker,
            ..
        }: Damage,
    ) {
        match (fault, &mut *self) {
            (Fault::Silence, stage) => stage.link(node, worker).heal(),
            (Fault::Crash, stage) => stage.node_mut(node).restart(),
            (Fault::Isolate, Self::Sentinel(sentinel)) => sentinel.nodes[node].admit_peers(),
            (Fault::Isolate, Self::Cluster(cluster)) => cluster.rejoin(node),
            _ => {}
        }
        self.settle();
        if !matches!(self, Self::Single(..)) {
            sleep(REPLICA_UNNOTICED);
        }
    }

    /// What resting clients have left, but for fencing counters and each client's own channel.
    pub(super) fn keys_and_subscriptions(&self) -> Vec<String> {
        lingering(|| {
            let lists = [
                &["KEYS", "*"][..],
                &["PUBSUB", "CHANNELS"],
                &["PUBSUB", "SHARDCHANNELS"],
            ];
            // Redis 6.2 has no shard channels.
            let list = |node: &Node| {
                lists.map(|list| node.try_query::<Vec<String>>(list).unwrap_or_default())
            };
            let expected = |item: &str| {
                item.starts_with("__lock:") && item.ends_with(":fence")
                    || item.starts_with("__lock:client:")
                    || item == "__sentinel__:hello"
            };
            let items = self.nodes().iter().flat_map(list).flatten();
            items.filter(|item| !expected(item)).collect()
        })
    }

    /// The connections that are neither the servers' own nor the one that asks.
    pub(super) fn connections(&self) -> Vec<String> {
        let sentinels = match self {
            Self::Sentinel(sentinel) => &sentinel.sentinels[..],
            _ => &[],
        };
        let peer = format!("user={PEER}");
        let marks = [&peer, "flags=M", "name=sentinel-", "cmd=client"];
        lingering(|| {
            let servers = self.nodes().iter().chain(sentinels);
            let lists: String = servers
                .map(|s| s.query::<String>(&["CLIENT", "LIST"]))
                .collect();
            let foreign = |line: &&str| !marks.iter().any(|mark| line.contains(mark));
            lists.lines().filter(foreign).map(str::to_owned).collect()
        })
    }

    fn nodes(&self) -> &[Node] {
        match self {
            Self::Single(node, _) => std::slice::from_ref(node),
            Self::Sentinel(Sentinel { nodes, .. }) | Self::Cluster(Cluster { nodes, .. }) => nodes,
        }
    }

    fn node_mut(&mut self, index: usize) -> &mut Node {
        match self {
            Self::Single(node, _) => node,
            Self::Sentinel(Sentinel { nodes, .. }) | Self::Cluster(Cluster { nodes, .. }) => {
                &mut nodes[index]
            }
        }
    }

    /// Where all clients share a node's address, a fault of the link hits them all.
    fn link(&self, node: usize, worker: usize) -> &Proxy {
        match self {
            Self::Single(_, links) => &links[worker],
            _ => self.nodes()[node].proxy(),
        }
    }

    fn primary(&self, name: &str) -> usize {
        match self {
            Self::Single(..) => 0,
            Self::Sentinel(sentinel) => sentinel.primary_index(),
            Self::Cluster(cluster) => cluster.owner_index(name),
        }
    }

    fn await_successor(&self, old: usize, name: &str) {
        match self {
            Self::Single(..) => unreachable!("a single server has no successor"),
            Self::Sentinel(sentinel) => sentinel.await_successor(old),
            Self::Cluster(cluster) => cluster.await_successor(old, name),
        }
    }

    fn settle(&self) {
        match self {
            Self::Single(..) => {}
            Self::Sentinel(sentinel) => sentinel.settle(),
            Self::Cluster(cluster) => cluster.settle(),
        }
    }
}

fn disturb(link: &Proxy, fault: Fault, length: Duration, rng: &mut Rng) {
    match fault {
        Fault::Cut => {
            link.inject(Pick::All, Trouble::HoldReplies);
            sleep(millis(20));
            link.refuse();
            link.cut(Pick::All);
        }
        Fault::Delay => {
            let direction = if rng.bool() {
                Trouble::DelayRequests
            } else {
                Trouble::DelayReplies
            };
            link.inject(Pick::All, direction(length.mul_f64(rng.f64())));
        }
        _ => link.inject(Pick::All, Trouble::BlackHole),
    }
    sleep(length);
    link.heal();
}

/// What `find` still finds once things have had time to go.
fn lingering(find: impl Fn() -> Vec<String>) -> Vec<String> {
    let start = Instant::now();
    while !find().is_empty() && start.elapsed() < PATIENCE {
        sleep(millis(50));
    }
    find()
}
