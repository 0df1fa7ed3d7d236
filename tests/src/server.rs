//! A real `redis-server` of a test's own.

use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use redis::{FromRedisValue, RedisResult};
use tempfile::TempDir;

use crate::port::loopback;
use crate::process::AtExit;
use crate::{PATIENCE, Port, Process, eventually_blocking};

const CONFIG_FILE: &str = "redis.conf";
const LOG_FILE: &str = "redis.log";

/// A Redis server on a loopback port, without persistence. It is killed on drop, or when the test
/// binary ends. The program is `$REDIS_SERVER`, or else `redis-server`.
#[derive(Debug)]
pub struct RedisServer {
    process: Option<Process>,
    program: PathBuf,
    config: String,
    arguments: Vec<String>,
    port: Port,
    dir: TempDir,
    _dir_removal: AtExit,
}

impl RedisServer {
    /// Starts a server, and blocks until it listens.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Starts a server with extra arguments, such as `["--requirepass", "secret"]`.
    pub fn start_with(arguments: &[&str]) -> Self {
        Self::start_on(Port::reserve(), "", arguments)
    }

    /// Starts a server on `port`, with `config` in a writable configuration file.
    /// A sentinel is its `sentinel monitor` lines and `["--sentinel"]`.
    pub fn start_on(port: Port, config: &str, arguments: &[&str]) -> Self {
        let program = env::var_os("REDIS_SERVER").unwrap_or("redis-server".into());
        Self::start_program(program.into(), port, config, arguments)
    }

    /// Starts Kvrocks, which is `$KVROCKS` or else `kvrocks`.
    pub fn start_kvrocks(arguments: &[&str]) -> Self {
        let program = env::var_os("KVROCKS").unwrap_or("kvrocks".into());
        Self::start_program(program.into(), Port::reserve(), "", arguments)
    }

    fn start_program(program: PathBuf, port: Port, config: &str, arguments: &[&str]) -> Self {
        let dir = TempDir::with_prefix("lock-tests-").expect("create a directory");
        let mut server = Self {
            process: None,
            program,
            config: config.to_owned(),
            arguments: arguments
                .iter()
                .map(|&argument| argument.to_owned())
                .collect(),
            port,
            _dir_removal: AtExit::run(r#"rm -rf "$1""#, dir.path()),
            dir,
        };
        server.restart();
        server
    }

    /// The server's port.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// The server's `redis://` URL, without credentials.
    pub fn url(&self) -> String {
        self.port.url()
    }

    /// The server's working directory.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// What the server has logged.
    pub fn log(&self) -> String {
        fs::read_to_string(self.dir().join(LOG_FILE)).unwrap_or_default()
    }

    /// Kills the server. Its port stays reserved.
    pub fn stop(&mut self) {
        self.process = None;
    }

    /// Kills the server if it runs, and starts it again without data. What the server wrote to
    /// its configuration files is kept.
    pub fn restart(&mut self) {
        self.stop();
        // A replica saves what its primary sends, even without persistence.
        let _ = fs::remove_file(self.dir().join("dump.rdb"));
        let config_file = self.dir().join(CONFIG_FILE);
        if !config_file.exists() {
            fs::write(&config_file, &self.config).expect("write the configuration");
        }
        let mut command = Command::new(&self.program);
        if self.program.ends_with("kvrocks") {
            command.args(["--dir", ".", "--log-dir", ".", "--workers", "2"]);
        } else {
            command.arg(config_file);
            command.args(["--save", "", "--appendonly", "no", "--logfile", LOG_FILE]);
        }
        let mut process = Process::spawn(
            command
                .current_dir(self.dir())
                .args(["--port", &self.port().to_string(), "--bind", "127.0.0.1"])
                .args(&self.arguments),
        );
        // It opens the TLS port a moment after the other.
        let tls_port =
            (self.config.lines()).find_map(|it| it.strip_prefix("tls-port ")?.parse().ok());
        eventually_blocking("redis-server listens", || {
            if let Some(status) = process.exit_status() {
                panic!("redis-server ended with {status}:\n{}", self.log());
            }
            let mut ports = tls_port.into_iter().chain([self.port()]);
            ports.all(|port| TcpStream::connect(loopback(port)).is_ok())
        });
        self.process = Some(process);
    }

    /// Freezes the server with SIGSTOP. Its sockets stay open.
    pub fn pause(&self) {
        self.running().signal("STOP");
    }

    /// Thaws the server with SIGCONT.
    pub fn resume(&self) {
        self.running().signal("CONT");
    }

    /// A new blocking connection, logged in with the `--requirepass` argument if there was one.
    #[track_caller]
    pub fn connection(&self) -> redis::Connection {
        self.try_connection().expect("connect to redis-server")
    }

    /// Runs one command on a new connection: `server.query::<i64>(&["PTTL", key])`.
    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, command: &[&str]) -> T {
        match self.try_query(command) {
            Ok(reply) => reply,
            Err(error) => panic!("{command:?} failed: {error}"),
        }
    }

    /// Runs one command for its effect.
    #[track_caller]
    pub fn run(&self, command: &[&str]) {
        self.query::<()>(command);
    }

    /// Like [`query`](Self::query), for a command or a server that may fail.
    pub fn try_query<T: FromRedisValue>(&self, command: &[&str]) -> RedisResult<T> {
        redis::Cmd::new()
            .arg(command)
            .query(&mut self.try_connection()?)
    }

    /// Adds cache entries, whose keys start with `cached:`, until `enough`. They outlast any lock,
    /// so `volatile-ttl` evicts locks first.
    #[track_caller]
    pub fn fill_cache(&self, enough: impl Fn() -> bool) {
        let (mut connection, value) = (self.connection(), "x".repeat(50_000));
        for number in (0..2000).take_while(|_| !enough()) {
            let mut set = redis::cmd("SETEX");
            set.arg(format!("cached:{number}")).arg(7200).arg(&value);
            set.exec(&mut connection)
                .expect("room, or something to evict");
        }
        assert!(enough(), "the cache did not fill");
    }

    /// Whether `key` exists.
    #[track_caller]
    pub fn exists(&self, key: &str) -> bool {
        self.query(&["EXISTS", key])
    }

    fn try_connection(&self) -> RedisResult<redis::Connection> {
        let mut connection =
            redis::Client::open(self.url())?.get_connection_with_timeout(PATIENCE)?;
        connection.set_read_timeout(Some(PATIENCE))?;
        if let Some(password) = self
            .arguments
            .iter()
            .skip_while(|a| *a != "--requirepass")
            .nth(1)
        {
            redis::cmd("AUTH").arg(password).exec(&mut connection)?;
        }
        Ok(connection)
    }

    fn running(&self) -> &Process {
        self.process.as_ref().expect("the server is stopped")
    }
}
