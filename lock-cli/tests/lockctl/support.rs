//! Starting `lockctl`, and reading what it did.

use std::process::{Command, Stdio};

use lock_core::LockClient;
use lock_tests::{Cluster, Process, RedisServer, Setup, eventually_blocking};
use nix::sys::signal::kill;
use nix::unistd::Pid;
use serde_json::Value;

pub const LOCKCTL: &str = env!("CARGO_BIN_EXE_lockctl");

/// A holder's field that no connected client has, as Redisson would write it.
pub const STRANGER: &str = "0b1e4f52-6a0c-4c43-9d5e-7f3a2b1c0d9e:58";

pub fn server() -> (RedisServer, String) {
    let server = RedisServer::start();
    let url = server.url();
    (server, url)
}

pub fn cluster() -> (Cluster, String) {
    let cluster = Cluster::start_with(&Setup {
        replicas: 0,
        ..Setup::default()
    });
    let url = cluster.url();
    (cluster, url)
}

pub async fn client(url: &str) -> LockClient {
    LockClient::connect(url).await.unwrap()
}

/// `arguments` are split at spaces.
pub fn lockctl(url: &str, arguments: &str) -> Command {
    let mut command = Command::new(LOCKCTL);
    command.env("REDIS_URL", url).args(arguments.split(' '));
    command
}

/// `lockctl run` of a shell script, with stderr among its lines.
pub fn run_script(url: &str, options: &str, script: &str) -> Process {
    spawn(lockctl(url, &format!("run {options} -- sh -c")).arg(script))
}

/// Starts `command`, with stderr among its lines.
pub fn spawn(command: &Command) -> Process {
    Process::spawn(&mut in_shell(r#"exec "$@" 2>&1"#, command))
}

/// A suite that runs in the background, or under `nohup`, ignores some signals, and so would `program`.
pub fn with_default_signals(program: &str) -> Command {
    let mut command = Command::new("env");
    command.args(["--default-signal", program]);
    command
}

/// A shell that finds `command` in `"$@"`.
pub fn in_shell(script: &str, command: &Command) -> Command {
    let mut shell = with_default_signals("sh");
    shell.args(["-c", script, "sh"]).arg(command.get_program());
    shell.args(command.get_args());
    shell.envs(command.get_envs().filter_map(|(k, v)| Some((k, v?))));
    shell
}

/// Holds a lock until it reads a line.
pub fn holder(url: &str, options: &str) -> Process {
    let holder = run_script(url, options, "echo held; read -r _");
    skip_to(&holder, "held");
    holder
}

/// Reads up to the line that starts with `start`.
#[track_caller]
pub fn skip_to(process: &Process, start: &str) -> String {
    loop {
        let line = process.read_line();
        println!("{line}");
        if line.starts_with(start) {
            return line;
        }
    }
}

#[derive(Debug)]
pub struct Ended {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn finish(command: &mut Command) -> Ended {
    let output = command.stdin(Stdio::null()).output().unwrap();
    Ended {
        status: output.status.code(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

/// Runs `lockctl` to its end, which must be `status`.
#[track_caller]
pub fn expect(status: i32, url: &str, arguments: &str) -> Ended {
    let ended = finish(&mut lockctl(url, arguments));
    assert_eq!(ended.status, Some(status), "{arguments}: {ended:#?}");
    ended
}

#[track_caller]
pub fn json(url: &str, arguments: &str) -> Value {
    serde_json::from_str(&expect(0, url, &format!("{arguments} --json")).stdout).unwrap()
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no `{part}` in:\n{text}");
}

/// A zombie counts as dead: in a container, nobody may reap it.
pub fn is_alive(pid: &str) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    kill(Pid::from_raw(pid.parse().unwrap()), None).is_ok() && !stat.contains(") Z ")
}

#[track_caller]
pub fn until_dead(pid: &str) {
    eventually_blocking("the process is dead", || !is_alive(pid));
}

pub fn write_strangers_lock(server: &RedisServer, key: &str) {
    server.run(&["HSET", key, STRANGER, "1"]);
    server.run(&["EXPIRE", key, "300"]);
}
