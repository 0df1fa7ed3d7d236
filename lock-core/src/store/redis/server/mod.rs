//! One Redis server: the client's connections to it, and what the client knows of it.
//!
//! A [`Job`] joins a batch in a pipe. [`request`] writes the batch, [`response`] reads its replies,
//! and [`settle`] decides whether its grants count. [`monitor`] keeps [`health`] up to date.

mod health;
mod job;
mod monitor;
mod request;
mod response;
mod session;
mod settle;

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use redis::Value;
use tokio::runtime::{self, Handle};
use tokio::time::Instant;

use self::health::Health;
pub(super) use self::job::Job;
use self::monitor::Monitor;
use self::request::Batch;
use self::session::Session;
use super::protocol::layout::{Layout, Sharding};
use super::replication::Replication;
use super::replication::release_log::ReleaseLog;
use super::topology::deployment::Deployment;
use super::transport::address::Address;
use super::transport::connection::{Connection, Writer};
use super::transport::connector::Connector;
use super::transport::dialer::Dialer;
use super::transport::faults;
use super::transport::pipe::{End, Expected, Handler, Pipe, Timeouts};
use super::transport::subscriber::{self, Subscriber};
use crate::settings::Settings;
use crate::store::{Action, Fault, Hint, HintSink, Op};

/// A holder has only the grace in which to find that its connection has died silently.
const LONGEST_SUSPICION: Duration = Duration::from_millis(500);

/// What the servers of one client share.
pub(super) struct Client {
    pub settings: Settings,
    pub layout: Layout,
    pub dialer: Dialer,
    pub deployment: Arc<Deployment>,
    pub background: Handle,
    pub hints: HintSink,
    pub router: Weak<dyn Router>,
    /// Of a server that may evict locks.
    pub has_warned: AtomicBool,
}

/// Finds the server for a job.
pub(super) trait Router: Send + Sync {
    fn route(self: Arc<Self>, job: Job);
    /// Sends `job` to a node that another has named.
    fn redirect(self: Arc<Self>, job: Job, to: &Address, asking: bool);
    /// Sends a release again, for nobody's answer.
    fn repeat(self: Arc<Self>, release: Op);
    /// Refreshes the routes soon. Operations go on meanwhile.
    fn refresh_routes(self: Arc<Self>);
}

pub(super) struct Server {
    client: Arc<Client>,
    connector: Arc<Connector>,
    /// The first of its slots, where its mark is kept.
    first_slot: AtomicU16,
    knowledge: Mutex<Knowledge>,
    /// Counts the times at which locks may have gone. A reply from before one proves nothing.
    epoch: AtomicU64,
    /// Writes wait for replicas at present.
    replicated: AtomicBool,
    /// It has left the routes.
    retired: AtomicBool,
    releases: ReleaseLog,
    pipes: RwLock<Vec<(PipeId, Arc<Pipe<Self>>)>>,
    subscriber: OnceLock<Subscriber>,
    monitor: Monitor,
}

struct Knowledge {
    health: Health,
    replication: Replication,
    /// The client may hold a lock here until then.
    in_use_until: Instant,
    /// A connection has failed since the last one was opened.
    interrupted: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct PipeId {
    runtime: runtime::Id,
    lane: Lane,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Lane {
    General,
    /// WAIT holds up everything behind it on its connection.
    Replicated,
}

impl Server {
    /// Opens no connection yet. It runs until it is retired.
    pub fn start(client: &Arc<Client>, address: &Address, first_slot: u16) -> Arc<Self> {
        let (settings, now) = (&client.settings, Instant::now());
        let dialer = client.dialer.clone();
        Arc::new_cyclic(|server| Self {
            client: Arc::clone(client),
            connector: Connector::new(address.clone(), dialer, settings.connect_timeout).into(),
            first_slot: first_slot.into(),
            knowledge: Mutex::new(Knowledge {
                health: Health::new(settings.allow_eviction, now),
                replication: Replication::new(settings.replicas, !client.deployment.is_single()),
                in_use_until: now,
                interrupted: false,
            }),
            epoch: AtomicU64::new(0),
            replicated: AtomicBool::new(false),
            retired: AtomicBool::new(false),
            releases: ReleaseLog::default(),
            pipes: RwLock::default(),
            subscriber: OnceLock::new(),
            monitor: Monitor::start(server.clone(), &client.background),
        })
    }

    pub fn set_first_slot(&self, slot: u16) {
        self.first_slot.store(slot, Relaxed);
    }

    /// Closes its connections, and sends elsewhere what it has not finished.
    pub fn retire(&self) {
        self.retired.store(true, SeqCst);
        self.epoch.fetch_add(1, SeqCst);
        self.monitor.stop();
        let pipes = std::mem::take(&mut *self.pipes.write());
        for mut job in pipes.iter().flat_map(|(_, pipe)| pipe.close()) {
            job.asking = false;
            self.resend(job);
        }
        self.repeat_releases();
    }

    pub fn subscriber(&self) -> &Subscriber {
        self.subscriber.get_or_init(|| {
            let client = &self.client;
            let router = client.router.clone();
            let setup = subscriber::Setup {
                connector: Arc::clone(&self.connector),
                timeout: client.settings.response_timeout,
                sharded: client.layout.sharding == Sharding::KeysAndChannels,
                client_channel: client.layout.client_channel(),
                hints: Arc::clone(&client.hints),
                refresh_routes: Box::new(move || {
                    router
                        .upgrade()
                        .into_iter()
                        .for_each(Router::refresh_routes);
                }),
            };
            Subscriber::start(setup, &client.background)
        })
    }

    /// Sends `job` from the caller's own runtime: a hop to another thread would halve a lone
    /// caller's rate. It never answers the job itself, and gives it back if that runtime is ending.
    #[expect(
        clippy::result_large_err,
        reason = "a box would cost every job an allocation"
    )]
    pub fn send(self: &Arc<Self>, job: Job) -> Result<(), Job> {
        let lane = match job.needs_replica() && self.replicated.load(Relaxed) {
            true => Lane::Replicated,
            false => Lane::General,
        };
        let current = match job.errand.op.action {
            // These keep a hold alive, and an application's runtime may stall.
            Action::Renew { .. } | Action::Verify { .. } | Action::Reclaim(_) => None,
            _ => Handle::try_current().ok(),
        };
        let runtime = current.as_ref().unwrap_or(&self.client.background);
        let id = PipeId {
            runtime: runtime.id(),
            lane,
        };
        let unsent = match self.pipes.read().iter().find(|(it, _)| *it == id) {
            Some((_, pipe)) if pipe.is_connected() => pipe.submit(self, job),
            _ => Err(job),
        };
        unsent.or_else(|job| match self.pipe(runtime, lane) {
            Some(pipe) => pipe.submit(self, job),
            None => Err(job),
        })
    }

    /// The pipe for this runtime and lane, or an open one while no more can be opened.
    fn pipe(self: &Arc<Self>, runtime: &Handle, lane: Lane) -> Option<Arc<Pipe<Self>>> {
        let id = PipeId {
            runtime: runtime.id(),
            lane,
        };
        let stand_in = self.stand_in(id.runtime);
        let mut pipes = self.pipes.write();
        if self.retired.load(SeqCst) {
            return None;
        }
        pipes.retain(|(_, pipe)| !pipe.is_closed());
        let own = pipes.iter().find(|(it, _)| *it == id);
        let own = own.map(|(_, pipe)| Arc::clone(pipe));
        let usable = own.clone().filter(|it| it.is_connected()).or(stand_in);
        Some(usable.or(own).unwrap_or_else(|| {
            let settings = &self.client.settings;
            let timeouts = Timeouts {
                response: settings.response_timeout,
                suspicion: LONGEST_SUSPICION.min(settings.renewal_timeout() / 4),
            };
            let pipe = Pipe::spawn(Arc::clone(self), timeouts, runtime);
            pipes.push((id, Arc::clone(&pipe)));
            pipe
        }))
    }

    /// A connected pipe for a caller on `runtime`, while new connections fail.
    fn stand_in(&self, runtime: runtime::Id) -> Option<Arc<Pipe<Self>>> {
        let fault = self.connector.recent_failure()?;
        let pipes = self.pipes.read();
        let connected = || pipes.iter().filter(|(_, pipe)| pipe.is_connected());
        let running = [runtime, self.client.background.id()];
        // Another runtime may be stalled, and so not have noticed that the server has gone.
        let found = connected().find(|(id, _)| running.contains(&id.runtime));
        let found = found.or_else(|| connected().find(|_| faults::is_too_many_clients(&fault)));
        found.map(|(_, pipe)| Arc::clone(pipe))
    }

    fn reconnect_all(&self, fault: &Fault) {
        let pipes = self.pipes.read().clone();
        pipes.iter().for_each(|(_, pipe)| pipe.reconnect(fault));
    }

    /// Has the engine check its holds.
    fn locks_may_be_lost(&self) {
        self.epoch.fetch_add(1, SeqCst);
        (self.client.hints)(Hint::Reconnected);
    }

    fn resend(&self, job: Job) {
        match job.again().zip(self.client.router.upgrade()) {
            Some((job, router)) if job.asking => router.redirect(job, self.address(), true),
            Some((job, router)) => router.route(job),
            None => {}
        }
    }

    /// A connection that died while idle should cost nobody an error, so each job gets one more try.
    fn retry_once(&self, mut job: Job, fault: &Fault) {
        if std::mem::replace(&mut job.reconnected, true) {
            job.answer(Err(fault.clone()));
        } else {
            self.resend(job);
        }
    }

    fn repeat_releases(&self) {
        if let Some(router) = self.client.router.upgrade() {
            for release in self.releases.take() {
                Arc::clone(&router).repeat(release);
            }
        }
    }

    fn refresh_routes(&self) {
        if let Some(router) = self.client.router.upgrade() {
            router.refresh_routes();
        }
    }
}

impl Handler for Server {
    type Job = Job;
    type Batch = Batch;
    type Session = Session;

    fn address(&self) -> &Address {
        &self.connector.address
    }

    async fn open(&self) -> Result<(Connection, Session), Fault> {
        let opened = self.connector.open(|it| self.greet(it)).await;
        self.knowledge.lock().interrupted |= opened.is_err();
        opened
    }

    fn write(&self, jobs: Vec<Job>, session: &Session, out: &mut Writer) -> (Batch, Expected) {
        self.request(jobs, session, out)
    }

    fn answered(
        &self,
        batch: Batch,
        replies: &mut Vec<Value>,
        session: &Session,
        pipe: &Pipe<Self>,
    ) {
        self.respond(batch, replies, session, pipe);
    }

    fn disconnected(&self, unanswered: Vec<Batch>, end: &End) {
        self.knowledge.lock().interrupted = true;
        self.refresh_routes();
        self.monitor.hurry();
        for mut job in unanswered.into_iter().flat_map(Batch::into_jobs) {
            job.uncertain = true;
            match end {
                End::Broken(fault) => self.retry_once(job, fault),
                End::Silent(fault) => job.abandon(fault),
            }
        }
    }

    fn unsent(&self, jobs: Vec<Job>, fault: &Fault) {
        self.refresh_routes();
        let has_stand_in = self.stand_in(Handle::current().id()).is_some();
        for job in jobs {
            if has_stand_in {
                self.resend(job);
            } else {
                job.answer(Err(fault.clone()));
            }
        }
    }
}
