//! Asks Sentinel for the primary.
//!
//! The redis crate's lookup takes the first sentinel's word. One on the small side of a partition
//! names the old primary, so we ask them all.

use std::collections::{HashMap, HashSet};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;

use super::control::{self, Control};
use super::deployment::Standing;
use super::url::Address;
use crate::store::Fault;

/// Sentinels ping every second. A primary that has not answered for longer may be on its way out.
const MAX_PING_AGE_MS: u64 = 1500;

pub(super) struct Sentinels {
    control: Control,
    master_name: String,
    listed: Vec<Address>,
    /// The rest of the group, where the URL lists only part of it.
    discovered: Mutex<Vec<Address>>,
}

/// What one sentinel believes.
struct View {
    id: String,
    primary: Address,
    epoch: u64,
    healthy: bool,
    has_replicas: bool,
    peers: Vec<Address>,
}

type Record = HashMap<String, String>;

impl Sentinels {
    pub fn new(control: Control, listed: Vec<Address>, master_name: String) -> Self {
        Self {
            control,
            master_name,
            listed,
            discovered: Mutex::default(),
        }
    }

    pub async fn primary(&self) -> Result<Address, Fault> {
        let views = control::gather(self.addresses().into_iter().map(|it| self.view(it))).await?;
        let newest = views
            .into_iter()
            .max_by_key(|view| view.epoch)
            .expect("gather gives one");
        if newest.peers.len() >= self.listed.len() {
            *self.discovered.lock() = newest.peers;
        }
        let known = self.addresses();
        self.control.retain(|address| known.contains(address));
        Ok(newest.primary)
    }

    pub async fn standing(&self, primary: &Address) -> Option<Standing> {
        let mut views: FuturesUnordered<_> = self
            .addresses()
            .into_iter()
            .map(|it| self.view(it))
            .collect();
        let (mut voters, mut group_size, mut has_replicas) = (HashSet::new(), 0, false);
        while let Some(view) = views.next().await {
            let Ok(view) = view else { continue };
            group_size = group_size.max(view.peers.len() + 1);
            has_replicas |= view.has_replicas;
            if view.healthy && view.primary == *primary {
                // By id, since one sentinel may be known under two addresses.
                voters.insert(view.id);
            }
            if voters.len() > group_size / 2 {
                let rest = views.take_until(tokio::time::sleep(control::SETTLE));
                rest.count().await;
                return Some(Standing { has_replicas });
            }
        }
        None
    }

    fn addresses(&self) -> HashSet<Address> {
        self.listed
            .iter()
            .chain(&*self.discovered.lock())
            .cloned()
            .collect()
    }

    async fn view(&self, sentinel: Address) -> Result<View, Fault> {
        let name = self.master_name.as_str();
        let commands: [&[&str]; 4] = [
            // Unlike MASTER, this names the promoted replica while a failover is being completed.
            &["SENTINEL", "GET-MASTER-ADDR-BY-NAME", name],
            &["SENTINEL", "MASTER", name],
            &["SENTINEL", "SENTINELS", name],
            &["SENTINEL", "MYID"],
        ];
        let [primary, record, peers, id] = self.control.ask(&sentinel, commands).await?;
        let Some((host, port)) = control::parse::<Option<(String, u16)>>(&sentinel, primary)?
        else {
            return Err(Fault::config(format!(
                "sentinel {sentinel} has no master named `{name}`"
            )));
        };
        let record: Record = control::parse(&sentinel, record)?;
        let number = |field| record.get(field).and_then(|it| it.parse::<u64>().ok());
        let peers: Vec<Record> = control::parse(&sentinel, peers)?;
        let peer = |it: &Record| Some(sentinel.peer(it.get("ip")?, it.get("port")?.parse().ok()?));
        Ok(View {
            id: control::parse(&sentinel, id)?,
            primary: sentinel.peer(&host, port),
            epoch: number("config-epoch").unwrap_or(0),
            healthy: record.get("flags").is_some_and(|flags| flags == "master")
                && number("last-ok-ping-reply").is_some_and(|age| age <= MAX_PING_AGE_MS),
            has_replicas: number("num-slaves") != Some(0),
            peers: peers.iter().filter_map(peer).collect(),
        })
    }
}
