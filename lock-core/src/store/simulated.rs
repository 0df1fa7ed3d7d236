//! The in-memory server behind a network that delays, drops, repeats and reorders by seed.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::ready;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::memory::{ClientId, Server, Subscription};
use super::{Action, Answer, Errand, Hint, HintSink, Op, Outcome};
use crate::key::Key;
use crate::time::Time;

pub(crate) const RESPONSE_TIMEOUT: Duration = Duration::from_millis(200);
/// Some requests arrive long after their senders gave up on them.
pub(crate) const LONGEST_DELAY: Duration = Duration::from_millis(1500);

/// What happens to a hundred messages.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Weather {
    pub dropped: u8,
    pub slow: u8,
    pub repeated: u8,
    /// Its sender is paused just as it arrives.
    pub stalled: u8,
    /// Its answer is stuck on one runtime, while the rest of the process runs on.
    pub stuck: u8,
}

pub(crate) struct Network {
    pub server: Arc<Mutex<Server>>,
    pub weather: Mutex<Weather>,
    /// The sum of those pauses and delays.
    pub stalled_for: Mutex<Duration>,
    random: Mutex<fastrand::Rng>,
    processes: Mutex<Vec<Arc<Process>>>,
}

pub(crate) struct Process {
    pub id: ClientId,
    hints: HintSink,
    paused_until: Mutex<Instant>,
    cut_off_until: Mutex<Instant>,
}

pub(crate) struct Link {
    network: Arc<Network>,
    pub process: Arc<Process>,
}

impl Network {
    pub fn new(weather: Weather, seed: u64) -> Arc<Self> {
        Arc::new(Self {
            server: Arc::default(),
            weather: Mutex::new(weather),
            random: Mutex::new(fastrand::Rng::with_seed(seed)),
            stalled_for: Mutex::default(),
            processes: Mutex::default(),
        })
    }

    pub fn connect(self: &Arc<Self>, hints: HintSink) -> Arc<Link> {
        let name = self.processes.lock().len().to_string();
        let process = Arc::new(Process {
            id: self.server.lock().add_client(&name),
            hints,
            paused_until: Mutex::new(Instant::now()),
            cut_off_until: Mutex::new(Instant::now()),
        });
        self.processes.lock().push(Arc::clone(&process));
        let network = Arc::clone(self);
        Arc::new(Link { network, process })
    }

    /// The server comes back empty, and each client notices within half of the `grace`.
    pub fn restart(&self, grace: Duration) {
        self.server.lock().restart(Time::now() + grace);
        for process in self.processes.lock().iter() {
            let delay = grace.mul_f64(self.random.lock().f64() / 2.0);
            process.hint_after(delay, Hint::Reconnected);
        }
    }

    fn happens(&self, percent: impl FnOnce(Weather) -> u8) -> bool {
        self.random.lock().u8(..100) < percent(*self.weather.lock())
    }

    /// How long a message from or to `process` takes, if it arrives.
    fn delay(&self, process: &Process) -> Option<Duration> {
        if self.happens(|it| it.dropped) || Instant::now() < *process.cut_off_until.lock() {
            return None;
        }
        let longest = match self.happens(|it| it.slow) {
            true => LONGEST_DELAY.as_millis() as u64 >> self.random.lock().u8(..4),
            false => 3,
        };
        Some(Duration::from_millis(self.random.lock().u64(..=longest)))
    }

    fn stall(&self) -> Duration {
        let stall = LONGEST_DELAY.mul_f64(self.random.lock().f64());
        *self.stalled_for.lock() += stall;
        stall
    }

    fn hint(&self, client: ClientId, hint: Hint) {
        let process = Arc::clone(&self.processes.lock()[client.0]);
        if let Some(delay) = self.delay(&process) {
            process.hint_after(delay, hint);
        }
    }
}

impl Process {
    pub fn pause_for(&self, pause: Duration) {
        let mut until = self.paused_until.lock();
        *until = (*until).max(Instant::now() + pause);
    }

    pub fn cut_off_for(&self, outage: Duration) {
        *self.cut_off_until.lock() = Instant::now() + outage;
    }

    /// Runs `work` as part of this process, so not while that is paused.
    pub async fn run<F: Future>(self: Arc<Self>, work: F) -> F::Output {
        let (mut work, mut pause) = (pin!(work), pin!(sleep(Duration::ZERO)));
        poll_fn(|cx| {
            let until = *self.paused_until.lock();
            if Instant::now() < until {
                pause.as_mut().reset(until);
                ready!(pause.as_mut().poll(cx));
            }
            work.as_mut().poll(cx)
        })
        .await
    }

    fn hint_after(self: &Arc<Self>, delay: Duration, hint: Hint) {
        let (at, hints) = (Instant::now() + delay, Arc::clone(&self.hints));
        tokio::spawn(Arc::clone(self).run(async move {
            sleep_until(at).await;
            hints(hint);
        }));
    }
}

impl Link {
    pub fn send(self: &Arc<Self>, mut errand: Errand) {
        let (link, op) = (Arc::clone(self), Arc::new(errand.op.clone()));
        tokio::spawn(Arc::clone(&self.process).run(async move {
            let repeated = link.network.happens(|it| it.repeated);
            let (sender, mut answers) = mpsc::unbounded_channel();
            for _ in 0..1 + u8::from(repeated) {
                tokio::spawn(Arc::clone(&link).carry(Arc::clone(&op), sender.clone()));
            }
            let answer = timeout(RESPONSE_TIMEOUT, answers.recv())
                .await
                .ok()
                .flatten();
            let mut answer = answer.unwrap_or_else(|| Answer::none(Time::now()));
            answer.uncertain |= repeated;
            if link.network.happens(|it| it.stuck) {
                sleep(link.network.stall()).await;
                answer.at = Time::now();
            }
            errand.answer(answer);
        }));
    }

    async fn carry(
        self: Arc<Self>,
        op: Arc<Op>,
        answers: mpsc::UnboundedSender<Answer>,
    ) -> Option<()> {
        let network = &self.network;
        sleep(network.delay(&self.process)?).await;
        let (now, mut hints) = (Time::now(), Vec::new());
        let outcome = network
            .server
            .lock()
            .apply(self.process.id, &op, now, &mut hints);
        hints
            .into_iter()
            .for_each(|(client, hint)| network.hint(client, hint));
        if network.happens(|it| it.stalled) {
            self.process.pause_for(network.stall());
        }
        let uncertain = match (&op.action, &outcome) {
            (Action::Acquire(_), Outcome::Absent) => return None,
            (Action::Release { .. } | Action::Keep { .. }, Outcome::Absent) => {
                network.server.lock().is_recovering(now)
            }
            _ => false,
        };
        sleep(network.delay(&self.process)?).await;
        let result = Ok(outcome);
        answers
            .send(Answer {
                result,
                uncertain,
                at: Time::now(),
            })
            .ok()
    }

    pub fn subscribe(&self, key: &Key) -> Subscription {
        self.network
            .hint(self.process.id, Hint::Listening(key.clone()));
        Subscription::new(&self.network.server, self.process.id, key)
    }
}
