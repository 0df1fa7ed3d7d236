//! Choosing where the locks live.

use std::env;
use std::fmt;
use std::io::{BufRead, BufReader, ErrorKind};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use lock_core::LockClient;
use uuid::Uuid;

const URL_VARIABLE: &str = "REDIS_URL";
const RUN_VARIABLE: &str = "LOCK_EXAMPLES_RUN";
const PREFIX: &str = "lock-examples:";

/// `REDIS_URL` if it is set, else a throwaway `redis-server` if one is installed, else memory.
pub struct Store {
    place: Place,
    /// Goes into every key, so that two runs on one server never meet.
    run: String,
}

enum Place {
    Given(String),
    Throwaway(Throwaway),
    Memory(LockClient, &'static str),
}

impl Store {
    /// The lease of these clients. It is short, so that a dead holder's lock soon expires.
    pub const LEASE: Duration = Duration::from_secs(3);

    /// Finds or starts the store, and prints which it is.
    pub fn start() -> Result<Self> {
        // A throwaway server that is never restarted has no earlier holders to wait for.
        Self::start_with("?restart_grace=0s")
    }

    /// The same, for a program that will [`restart`](Self::restart) it.
    pub fn start_restartable() -> Result<Self> {
        Self::start_with("")
    }

    fn start_with(throwaway_settings: &str) -> Result<Self> {
        let memory = |why| Place::Memory(LockClient::in_memory(), why);
        let url = env::var(URL_VARIABLE).unwrap_or_default();
        let place = match url.trim() {
            "" => match Throwaway::start(throwaway_settings)? {
                Some(server) => Place::Throwaway(server),
                None => memory("REDIS_URL is not set and redis-server is not installed"),
            },
            url if url.eq_ignore_ascii_case("memory://") => memory("REDIS_URL asks for it"),
            url => Place::Given(url.to_owned()),
        };
        // A child process joins its parent's run, and has nothing to announce.
        let run = env::var(RUN_VARIABLE).unwrap_or_else(|_| {
            println!("Locks: {place}.");
            Uuid::new_v4().simple().to_string()
        });
        Ok(Self { place, run })
    }

    /// A client, as one instance of a service would have. Cancelling this leaves nothing behind.
    pub async fn connect(&self) -> Result<LockClient> {
        if let Place::Memory(locks, _) = &self.place {
            return Ok(locks.clone());
        }
        let client = LockClient::builder(self.url())
            .prefix(PREFIX)
            .watchdog_timeout(Self::LEASE);
        Ok(client
            .connect()
            .await?
            .with_prefix(format!("{}:", self.run)))
    }

    /// Whether other processes can reach this store.
    pub fn is_shared(&self) -> bool {
        !matches!(self.place, Place::Memory(..))
    }

    /// Kills the server and starts an empty one in its place. It says whether it could, which is
    /// only if this program started the server.
    pub fn restart(&mut self) -> Result<bool> {
        let Place::Throwaway(server) = &mut self.place else {
            return Ok(false);
        };
        server.stop();
        server.process = Throwaway::command(server.port).spawn()?;
        server.await_ready()?;
        Ok(true)
    }

    /// The environment in which a child process finds this same store.
    pub(crate) fn environment(&self) -> [(&str, &str); 2] {
        [(URL_VARIABLE, self.url()), (RUN_VARIABLE, &self.run)]
    }

    fn url(&self) -> &str {
        match &self.place {
            Place::Given(url) | Place::Throwaway(Throwaway { url, .. }) => url,
            Place::Memory(..) => "memory://",
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            // The URL may hold a password.
            Self::Given(_) => write!(
                f,
                "the server at REDIS_URL, under names that start with {PREFIX}"
            ),
            Self::Throwaway(server) => write!(f, "a throwaway redis-server at {}", server.url),
            Self::Memory(_, why) => write!(f, "the in-memory store, since {why}"),
        }
    }
}

/// A Redis server that saves nothing, and is killed on drop.
struct Throwaway {
    process: Child,
    port: u16,
    url: String,
}

impl Throwaway {
    /// `None` if Redis is not installed.
    fn start(settings: &str) -> Result<Option<Self>> {
        // Another program may take the port before the server binds it.
        let mut retries = 0..2;
        loop {
            let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
            let process = match Self::command(port).spawn() {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
                process => process.context("cannot start redis-server")?,
            };
            let url = format!("redis://127.0.0.1:{port}{settings}");
            let mut server = Self { process, port, url };
            match server.await_ready() {
                Err(_) if retries.next().is_some() => {}
                ready => return ready.map(|()| Some(server)),
            }
        }
    }

    fn await_ready(&mut self) -> Result<()> {
        let mut log = String::new();
        let output = self.process.stdout.as_mut().context("no output")?;
        for line in BufReader::new(output).lines() {
            log = line?;
            if log.contains("Ready to accept connections") {
                return Ok(());
            }
        }
        bail!("redis-server did not start: {log}")
    }

    fn stop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    fn command(port: u16) -> Command {
        let mut command =
            Command::new(env::var_os("REDIS_SERVER").unwrap_or("redis-server".into()));
        command
            .args(["--bind", "127.0.0.1", "--port", &port.to_string()])
            // No such file exists, so a `dump.rdb` in this directory is not loaded.
            .args(["--save", "", "--dbfilename", &Uuid::new_v4().to_string()])
            .stdout(Stdio::piped());
        command
    }
}

impl Drop for Throwaway {
    fn drop(&mut self) {
        self.stop();
    }
}
