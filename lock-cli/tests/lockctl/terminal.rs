//! `run` on a terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;
use std::sync::{Arc, Mutex};
use std::thread;

use lock_tests::eventually_blocking;

use crate::support::*;

const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";

/// A shell that leads a session on a terminal of its own. It finds `lockctl` in `$0`.
struct Session {
    shell: Child,
    keyboard: File,
    screen: Arc<Mutex<String>>,
}

impl Session {
    fn start(url: &str, script: &str) -> Self {
        let terminal = nix::pty::openpty(None, None).unwrap();
        let shell = with_default_signals("setsid")
            .args(["--ctty", "sh", "-c", script, LOCKCTL])
            .env("REDIS_URL", url)
            .stdin(terminal.slave.try_clone().unwrap())
            .stdout(terminal.slave.try_clone().unwrap())
            .stderr(terminal.slave)
            .spawn()
            .unwrap();
        let keyboard = File::from(terminal.master);
        let screen = Arc::<Mutex<String>>::default();
        let (mut output, shown) = (keyboard.try_clone().unwrap(), Arc::clone(&screen));
        thread::spawn(move || {
            let mut buffer = [0; 1024];
            while let Ok(length @ 1..) = output.read(&mut buffer) {
                let text = String::from_utf8_lossy(&buffer[..length]);
                print!("{text}");
                *shown.lock().unwrap() += &text;
            }
        });
        Self {
            shell,
            keyboard,
            screen,
        }
    }

    #[track_caller]
    fn sees(&mut self, text: &str) -> &mut Self {
        eventually_blocking(text, || self.screen.lock().unwrap().contains(text));
        self
    }

    fn types(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.shell.kill();
        let _ = self.shell.wait();
    }
}

const ASK: &str =
    r#""$0" run job -- sh -c 'echo asking; read -r a; echo "got $a"; read -r a; echo "got $a"'"#;

#[test]
fn a_script_gets_the_terminal_back() {
    let (_server, url) = server();
    let script = format!(r#"{ASK}; read -r b; echo "script got $b""#);
    Session::start(&url, &script)
        .sees("asking")
        .types("one\ntwo\n")
        .sees("got two")
        .types("three\n")
        .sees("script got three");
}

#[test]
fn ctrl_z_suspends_nothing_and_ctrl_c_frees_the_lock() {
    let (server, url) = server();
    // With job control, as at a prompt.
    let script = format!("set -m; trap : INT; {ASK}; echo status $?");
    Session::start(&url, &script)
        .sees("asking")
        .types(CTRL_Z)
        .sees("not suspended")
        .types("one\n")
        .sees("got one")
        .types(CTRL_C)
        .sees("status 130");
    assert!(!server.exists("job"));
}

#[test]
fn a_pager_behind_the_command_keeps_the_terminal() {
    let (_server, url) = server();
    let pager = r#"(read -r _; echo paging; read -r key </dev/tty; echo "pager got $key")"#;
    let script = format!(r#"set -m; "$0" run job -- sh -c 'echo; exec sleep 60' | {pager}"#);
    Session::start(&url, &script)
        .sees("paging")
        .types("q\n")
        .sees("pager got q")
        .types(CTRL_C);
}
