//! The Redis store.
//!
//! This module routes each operation to its [`server`], by what [`topology`] finds. The server
//! speaks [`protocol`] over a [`transport`], and asks [`replication`] whether a write counts.

mod insight;
mod protocol;
mod replication;
mod server;
mod topology;
mod transport;

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::{Mutex, RwLock};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

pub(crate) use self::insight::Scan;
use self::protocol::layout::{self, Layout};
pub(crate) use self::protocol::messages::Question;
use self::server::{Client, Job, Router, Server};
use self::topology::deployment::Deployment;
use self::topology::routes::{Routes, SlotMap};
pub(crate) use self::topology::url::{RedisUrl, StoreUrl};
use self::transport::address::Address;
use self::transport::control::Control;
use self::transport::dialer::Dialer;
pub(crate) use self::transport::subscriber::Subscription;
use super::{Answer, Errand, Fault, Hint, HintSink, Op};
use crate::LockError;
use crate::key::Key;
use crate::settings::Settings;
use crate::time::Time;

/// The least time between two refreshes of the routes.
const REFRESH_PAUSE: Duration = Duration::from_millis(100);
/// The first connection may die silently, like any other.
const SECOND_SURVEY_AFTER: Duration = Duration::from_secs(1);

pub(crate) struct RedisStore {
    settings: Settings,
    client_id: String,
    process: forkguard::Guard,
    background: Handle,
    hints: HintSink,
    dialer: Dialer,
    deployment: Arc<Deployment>,
    /// For operators' questions.
    inquiries: Control,
    /// On a cluster, a question comes in from every primary. One copy is answered.
    last_question: Mutex<Uuid>,
    /// Set by the first refresh that succeeds.
    client: OnceLock<Arc<Client>>,
    routes: RwLock<Routes<Server>>,
    refresh: Mutex<Refresh>,
    /// How the latest refresh ended.
    refreshed: watch::Sender<Result<(), Fault>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Refresh {
    Idle,
    Running,
    /// Running, and asked for again since it began.
    Repeat,
}

impl RedisStore {
    /// Opens no connection yet.
    pub fn new(
        url: &RedisUrl,
        settings: Settings,
        client_id: String,
        background: Handle,
        hints: HintSink,
    ) -> Result<Arc<Self>, LockError> {
        if settings.prefix.contains('{') && layout::hash_tag(&settings.prefix).is_none() {
            return Err(LockError::config(format!(
                "the prefix `{}` has a `{{` that starts no hash tag, such as `{{app}}:`",
                settings.prefix
            )));
        }
        let dialer = Dialer::new(&url.access, url.topology.addresses(), &settings)?;
        Ok(Arc::new(Self {
            deployment: Deployment::new(url, &dialer, &settings).into(),
            inquiries: Control::new(dialer.clone(), settings.response_timeout),
            last_question: Mutex::default(),
            settings,
            client_id,
            process: forkguard::new(),
            background,
            hints,
            dialer,
            client: OnceLock::new(),
            routes: RwLock::new(Routes::new()),
            refresh: Mutex::new(Refresh::Idle),
            refreshed: watch::Sender::new(Ok(())),
        }))
    }

    /// Finds the servers, opens the connections that holders and waiters need, and waits out any
    /// grace.
    pub async fn connect(self: Arc<Self>) -> Result<(), Fault> {
        self.ready(self.settings.connect_timeout).await?;
        let servers: Vec<_> = {
            let routes = self.routes.read();
            match layout::hash_tag(&self.settings.prefix).map(layout::slot_of) {
                Some(slot) => routes.primary_of(slot).into_iter().cloned().collect(),
                None => routes.servers().cloned().collect(),
            }
        };
        let moment = self.settings.connect_timeout / 10;
        // One dead shard must not hold up the client.
        let patience = if servers.len() > 1 {
            moment
        } else {
            self.settings.connect_timeout
        };
        let prepare = servers.iter().map(async |server| {
            let probed = timeout(patience, server.probed());
            let _ = tokio::join!(probed, timeout(moment, server.subscriber().settled()));
            server.recovered().await;
        });
        join_all(prepare).await;
        Ok(())
    }

    /// Keeps trying to find the servers, for as long as the client lives.
    pub fn connect_in_background(self: &Arc<Self>) {
        let store = Arc::downgrade(self);
        self.background.spawn(async move {
            while let Some(store) = store.upgrade().filter(|it| it.client.get().is_none()) {
                store.refresh_routes();
                sleep(Duration::from_secs(1)).await;
            }
        });
    }

    /// A forked child has its parent's id and sockets, and no thread to renew a lease.
    pub fn check_process(&self) -> Result<(), Fault> {
        if !self.process.clone().detected_fork() {
            return Ok(());
        }
        Err(Fault::config(
            "this process was forked after the client was built, so the client and its locks are \
             the parent's; build a client after the fork",
        ))
    }

    pub fn submit(self: &Arc<Self>, mut errand: Errand) {
        if let Err(fault) = self.check_process() {
            return errand.answer(unsent(fault));
        }
        if let Some(client) = self.client.get() {
            return self.send(Job::new(errand, &client.layout));
        }
        let store = Arc::clone(self);
        self.background.spawn(async move {
            match store.ready(store.settings.response_timeout).await {
                Ok(()) => store.submit(errand),
                Err(fault) => errand.answer(unsent(fault)),
            }
        });
    }

    pub fn listen(&self, subscription: &mut Option<Subscription>, key: &Key) -> bool {
        let Some(Client { layout, .. }) = self.client.get().map(Arc::as_ref) else {
            return false;
        };
        let Some(server) = self
            .routes
            .read()
            .primary_of(layout.routing_slot(key))
            .cloned()
        else {
            return false;
        };
        let subscriber = server.subscriber();
        if !subscription
            .as_ref()
            .is_some_and(|it| subscriber.serves(it))
        {
            *subscription = Some(subscriber.subscribe(key, layout.channels(key).map(Into::into)));
        }
        subscriber.is_live()
    }

    fn send(self: &Arc<Self>, job: Job) {
        let sent = match self.routes.read().primary_of(job.slot) {
            Some(server) => server.send(job).map_err(|job| (job, RUNTIME_ENDED)),
            None => Err((job, "no node of the cluster serves the key's slot")),
        };
        if let Err((job, cause)) = sent {
            Arc::clone(self).refresh_routes();
            job.answer(Err(Fault::outage(cause)));
        }
    }

    async fn ready(self: &Arc<Self>, patience: Duration) -> Result<(), Fault> {
        let mut refreshed = self.refreshed.subscribe();
        if self.client.get().is_some() {
            return Ok(());
        }
        Arc::clone(self).refresh_routes();
        // A moment longer than the refresh waits, whose error names the server.
        match timeout(patience + Duration::from_millis(20), refreshed.changed()).await {
            Ok(_) => refreshed.borrow().clone(),
            Err(_) => Err(Fault::outage(format!(
                "Redis did not answer within {patience:?}"
            ))),
        }
    }

    async fn find_routes(self: &Arc<Self>) -> Result<(), Fault> {
        let map = self.deployment.primaries().await?;
        let client = match self.client.get() {
            Some(client) => Arc::clone(client),
            None => self.new_client(self.learn_layout(&map).await?),
        };
        let mut routes = self.routes.write();
        let Some(gone) = routes.replace(map, |address| Server::start(&client, address, 0)) else {
            return Ok(());
        };
        for (slot, server) in routes.ranges().rev() {
            server.set_first_slot(slot);
        }
        let servers: Vec<_> = routes.servers().cloned().collect();
        drop(routes);

        // Only now that there are routes may operations start.
        self.client.get_or_init(|| client);
        for server in servers {
            server.subscriber();
        }
        gone.iter().for_each(|server| server.retire());
        (self.hints)(Hint::Reconnected);
        Ok(())
    }

    async fn learn_layout(&self, map: &SlotMap) -> Result<Layout, Fault> {
        let (prefix, deployment) = (&self.settings.prefix, &self.deployment);
        let on_a_new_connection = async {
            sleep(SECOND_SURVEY_AFTER).await;
            deployment.probe(map, prefix).await
        };
        let sharding = tokio::select! {
            sharding = deployment.probe(map, prefix) => sharding?,
            Ok(sharding) = on_a_new_connection => sharding,
        };
        let mut layout = Layout::new(prefix, &self.client_id, sharding, deployment.is_cluster());
        layout.scatters = deployment.scatters(map, prefix).await;
        Ok(layout)
    }

    fn new_client(self: &Arc<Self>, layout: Layout) -> Arc<Client> {
        Arc::new(Client {
            settings: self.settings.clone(),
            layout,
            dialer: self.dialer.clone(),
            deployment: Arc::clone(&self.deployment),
            background: self.background.clone(),
            hints: Arc::clone(&self.hints),
            router: Arc::downgrade(self) as Weak<dyn Router>,
            has_warned: false.into(),
        })
    }
}

fn unsent(fault: Fault) -> Answer {
    Answer {
        result: Err(fault),
        uncertain: false,
        at: Time::now(),
    }
}

const RUNTIME_ENDED: &str = "the caller's runtime is shutting down";

impl Router for RedisStore {
    fn route(self: Arc<Self>, job: Job) {
        self.send(job);
    }

    fn redirect(self: Arc<Self>, mut job: Job, to: &Address, asking: bool) {
        let Some(client) = self.client.get().filter(|_| self.deployment.is_cluster()) else {
            job.answer(Err(self.deployment.needs_cluster_url(to)));
            return;
        };
        if !asking {
            Arc::clone(&self).refresh_routes();
        }
        job.asking = asking;
        let server = {
            let mut routes = self.routes.write();
            // A replica that has been promoted has all of its primary's slots.
            let first_slot = routes.first_slot_beside(job.slot).unwrap_or(job.slot);
            routes.server(to, || Server::start(client, to, first_slot))
        };
        if let Err(mut job) = server.send(job) {
            job.asking = false;
            self.send(job);
        }
    }

    fn repeat(self: Arc<Self>, release: Op) {
        self.submit(Errand::awaited(release).0);
    }

    fn refresh_routes(self: Arc<Self>) {
        if self.deployment.is_single() && self.client.get().is_some() {
            return;
        }
        let mut refresh = self.refresh.lock();
        if *refresh != Refresh::Idle {
            *refresh = Refresh::Repeat;
            return;
        }
        *refresh = Refresh::Running;
        drop(refresh);
        self.background.clone().spawn(async move {
            loop {
                let result = self.find_routes().await;
                let _ = self.refreshed.send_replace(result);
                sleep(REFRESH_PAUSE).await;
                let mut refresh = self.refresh.lock();
                if std::mem::replace(&mut *refresh, Refresh::Running) == Refresh::Running {
                    *refresh = Refresh::Idle;
                    return;
                }
            }
        });
    }
}

impl Drop for RedisStore {
    fn drop(&mut self) {
        // In a forked child, a thread that is gone may hold their locks.
        if self.check_process().is_ok() {
            self.routes.get_mut().servers().for_each(|it| it.retire());
        }
    }
}
