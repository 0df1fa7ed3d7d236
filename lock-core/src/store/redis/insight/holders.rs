//! Finding a lock's holders and asking them about their work; and answering, as a holder.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use redis::Pipeline;
use tokio::time::{Instant, timeout_at};
use uuid::Uuid;

use super::{Inbox, unless_refused};
use crate::key::{Key, RESERVED};
use crate::store::redis::RedisStore;
use crate::store::redis::protocol::layout::{self, Sharding};
use crate::store::redis::protocol::messages::{self, Question};
use crate::store::redis::transport::address::Address;
use crate::store::{Fault, Found, Statement};

/// A holder answers from its own thread, so only a frozen process or a broken link takes longer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

impl RedisStore {
    /// Fills in the holders' processes and channels, and counts the listening clients as waiters.
    /// The keys must be on one primary.
    pub async fn find_clients(self: &Arc<Self>, page: &mut [(Key, Found)]) -> Result<(), Fault> {
        let Some((first, _)) = page.first() else {
            return Ok(());
        };
        let address = self.address_of(first)?;
        let count = match self.layout().sharding {
            Sharding::KeysAndChannels => "SHARDNUMSUB",
            _ => "NUMSUB",
        };
        let mut census = Pipeline::new();
        census
            .cmd("PUBSUB")
            .arg("CHANNELS")
            .arg(layout::CLIENT_CHANNELS);
        for (key, _) in &*page {
            census
                .cmd("PUBSUB")
                .arg(count)
                .arg(&self.layout().channels(key));
        }
        let mut replies = self.ask(&address, census).await?.into_iter();

        let channels: Vec<Vec<u8>> = unless_refused(replies.next());
        let channels = channels.iter().filter_map(|it| str::from_utf8(it).ok());
        let clients: HashMap<_, _> = channels
            .filter_map(|channel| {
                let (client_id, process) = layout::parse_client_channel(channel)?;
                Some((client_id, (channel, process)))
            })
            .collect();
        for (_, found) in page {
            // Our clients listen on both channels, and Redisson's on one.
            let listeners: Vec<(String, usize)> = unless_refused(replies.next());
            found.info.waiters = listeners.iter().map(|it| it.1).max().unwrap_or(0);
            for holder in &mut found.info.holders {
                let client = layout::parse_field(&holder.owner).and_then(|id| clients.get(id));
                if let Some((channel, process)) = client {
                    holder.process = Some(process.clone());
                    found.channels.push((*channel).to_owned());
                }
            }
            found.channels.dedup();
        }
        Ok(())
    }

    /// Asks the other clients that [`find_clients`](Self::find_clients) found, but for those whose
    /// channel is in `silent`. Those that do not answer are added to it.
    pub async fn ask_holders(
        self: &Arc<Self>,
        page: &[(Key, Found)],
        silent: &mut HashSet<String>,
    ) -> Result<Vec<Statement>, Fault> {
        let own = self.layout().client_channel();
        let mut keys_by_client = HashMap::<_, Vec<_>>::new();
        for (key, found) in page {
            let others = found.channels.iter().filter(|it| **it != own);
            for channel in others.filter(|it| !silent.contains(*it)) {
                keys_by_client
                    .entry(channel.clone())
                    .or_default()
                    .push(key.clone());
            }
        }
        if keys_by_client.is_empty() {
            return Ok(Vec::new());
        }
        let (store, address) = (Arc::clone(self), self.address_of(&page[0].0)?);
        let interview = async move { store.interview(&address, keys_by_client).await };
        let (statements, unanswered) = self.in_background(interview).await?;
        silent.extend(unanswered);
        Ok(statements)
    }

    /// Also gives the channels of the clients that did not answer.
    async fn interview(
        self: &Arc<Self>,
        address: &Address,
        keys_by_client: HashMap<String, Vec<Key>>,
    ) -> Result<(Vec<Statement>, Vec<String>), Fault> {
        let id = Uuid::new_v4();
        let clients = keys_by_client.keys().cloned();
        let mut awaited: HashMap<_, _> = clients.map(|it| (answer_channel(&it, id), it)).collect();
        let channels: Vec<_> = awaited.keys().cloned().collect();
        let (mut inbox, _) = Inbox::open(self, address, "SUBSCRIBE", &channels).await?;

        let mut questions = Pipeline::new();
        for (channel, keys) in keys_by_client {
            questions.publish(channel, Question { id, keys }.encode());
        }
        self.ask(address, questions).await?;

        let (mut statements, deadline) = (Vec::new(), Instant::now() + ANSWER_TIMEOUT);
        while !awaited.is_empty()
            && let Ok(message) = timeout_at(deadline, inbox.next()).await
        {
            let (channel, answer) = message?;
            if awaited.remove(&channel).is_some() {
                statements.extend(messages::decode_answer(&answer).into_iter().flatten());
            }
        }
        Ok((statements, awaited.into_values().collect()))
    }

    /// Sends what `statement` has to say of each key in `question`.
    pub fn answer(
        self: &Arc<Self>,
        question: &Question,
        statement: impl Fn(&Key) -> Option<Statement>,
    ) {
        if std::mem::replace(&mut *self.last_question.lock(), question.id) == question.id {
            return;
        }
        let Some(Ok(address)) = question.keys.first().map(|key| self.address_of(key)) else {
            return;
        };
        let statements: Vec<_> = question.keys.iter().filter_map(statement).collect();
        let channel = answer_channel(&self.layout().client_channel(), question.id);
        let mut answer = Pipeline::new();
        answer.publish(channel, messages::encode_answer(&statements));
        let store = Arc::clone(self);
        (self.background).spawn(async move { store.ask(&address, answer).await });
    }
}

/// Under the holder's prefix, since that is where the holder may publish.
fn answer_channel(client_channel: &str, question: Uuid) -> String {
    let (prefix, client) = client_channel.rsplit_once(RESERVED).unwrap_or_default();
    format!("{prefix}{RESERVED}answer:{question}:{client}")
}
