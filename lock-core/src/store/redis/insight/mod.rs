//! What operators ask: which locks there are, what their holders do, and how the servers stand.
//!
//! It is built on the store, which knows nothing of it. It has connections of its own, opened on first use, so no lock ever waits behind it.

mod holders;
mod scan;
mod servers;

use std::sync::Arc;

use redis::{FromRedisValue, Pipeline, RedisResult, ServerError, Value};
use tokio::time::timeout;

pub(crate) use self::scan::Scan;
use super::RedisStore;
use super::protocol::layout::Layout;
use super::transport::address::Address;
use super::transport::connection::Connection;
use super::transport::faults;
use crate::store::Fault;

impl RedisStore {
    /// A reply per command. The server's errors are among them.
    async fn ask(self: &Arc<Self>, at: &Address, commands: Pipeline) -> Result<Vec<Value>, Fault> {
        if commands.is_empty() {
            return Ok(Vec::new());
        }
        let (store, at) = (Arc::clone(self), at.clone());
        let replies = async move { store.inquiries.ask_all(&at, &commands).await };
        self.in_background(replies).await
    }

    /// The caller may have no runtime, or one that ends before the connections do.
    async fn in_background<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Fault>> + Send + 'static,
    ) -> Result<T, Fault> {
        let ended = self.background.spawn(work).await;
        ended.unwrap_or_else(|error| Err(Fault::outage(error.to_string())))
    }

    /// As the deployment has them now: an idle client may not have heard of a new one.
    async fn primary_addresses(self: &Arc<Self>) -> Result<Vec<Address>, Fault> {
        let store = Arc::clone(self);
        self.in_background(async move {
            store.ready(store.settings.connect_timeout).await?;
            let mut addresses = Vec::new();
            for (_, address) in store.deployment.primaries().await? {
                if !addresses.contains(&address) {
                    addresses.push(address);
                }
            }
            Ok(addresses)
        })
        .await
    }

    fn address_of(&self, key: &str) -> Result<Address, Fault> {
        let slot = self.layout().routing_slot(key);
        let address = self.routes.read().address_of(slot).cloned();
        address.ok_or_else(|| Fault::outage("no node of the cluster serves the key's slot"))
    }

    fn layout(&self) -> &Layout {
        &self.client.get().expect("a server has answered").layout
    }
}

/// A connection that receives messages. Dropping it ends its subscriptions.
struct Inbox<'a> {
    address: &'a Address,
    connection: Connection,
}

impl<'a> Inbox<'a> {
    /// Also gives the reply for each channel. `command` is SUBSCRIBE or SSUBSCRIBE.
    async fn open(
        store: &RedisStore,
        address: &'a Address,
        command: &str,
        channels: impl IntoIterator<Item = &String>,
    ) -> Result<(Self, Vec<Value>), Fault> {
        let mut subscriptions = Pipeline::new();
        for channel in channels {
            subscriptions.cmd(command).arg(channel);
        }
        let patience = store.settings.response_timeout;
        let opened = timeout(patience, async {
            let mut connection = Connection::new(store.dialer.open(address).await?);
            let replies = connection.ask(&subscriptions).await;
            let inbox = Self {
                address,
                connection,
            };
            inbox.sort(replies).map(|replies| (inbox, replies))
        });
        opened
            .await
            .map_err(|_| faults::silence(address, patience))?
    }

    /// The next message's channel and text.
    async fn next(&mut self) -> Result<(String, Vec<u8>), Fault> {
        let push = self.connection.reader.next().await;
        let (_, channel, text): (Value, _, _) =
            redis::from_redis_value(self.sort(push)?).map_err(Fault::unexpected)?;
        Ok((channel, text))
    }

    fn sort<T>(&self, result: RedisResult<T>) -> Result<T, Fault> {
        result.map_err(|error| faults::of_connection(self.address, &error))
    }
}

/// For what a report can do without, where the server or the user's rights lack the command.
fn unless_refused<T: FromRedisValue + Default>(reply: Option<Value>) -> T {
    let reply = reply.and_then(|reply| reply.extract_error().ok());
    (reply.and_then(|reply| redis::from_redis_value(reply).ok())).unwrap_or_default()
}

/// Whether the user may run the command, but not on this key.
fn refuses_the_key(error: &ServerError) -> bool {
    error.code() == "NOPERM" && !error.details().is_some_and(|it| it.contains("' command"))
}
