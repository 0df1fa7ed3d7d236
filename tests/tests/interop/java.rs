//! A thread in the Java process. `Session.java` is the other end.

use std::net::Ipv4Addr;
use std::time::Duration;

use lock_core::LockKind;
use lock_tests::{eventually, secs};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::party::Party;
use crate::world::World;

/// Enough for Redisson or Spring to start on a busy machine. Tests set their own, tighter bounds.
const ANSWER_TIMEOUT: Duration = secs(90);

pub struct Java(BufReader<TcpStream>);

impl Java {
    pub async fn ask(&mut self, command: &str) -> String {
        self.0
            .write_all(format!("{command}\n").as_bytes())
            .await
            .unwrap();
        let mut answer = String::new();
        let read = tokio::time::timeout(ANSWER_TIMEOUT, self.0.read_line(&mut answer)).await;
        read.unwrap_or_else(|_| panic!("no answer to `{command}`"))
            .unwrap();
        answer.trim_end().to_owned()
    }

    pub async fn run(&mut self, command: &str) {
        assert_eq!(self.ask(command).await, "done", "`{command}`");
    }

    pub async fn value<T: std::str::FromStr>(&mut self, command: &str) -> T {
        let answer = self.ask(command).await;
        answer
            .parse()
            .unwrap_or_else(|_| panic!("`{command}`: {answer}"))
    }
}

impl Party for Java {
    async fn with_watchdog(world: &World, timeout: Duration) -> Self {
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, world.java_port.number())).await;
        let mut java = Self(BufReader::new(socket.unwrap()));
        java.run(&format!("connect {}", timeout.as_millis())).await;
        java
    }

    async fn lock(&mut self, name: &str, kind: LockKind) {
        self.run(&format!("lock {name} {kind:?}")).await;
    }

    async fn lease(&mut self, name: &str, kind: LockKind, lease: Duration) {
        self.run(&format!("lease {name} {kind:?} {}", lease.as_millis()))
            .await;
    }

    async fn try_lock(&mut self, name: &str, kind: LockKind) -> bool {
        self.value(&format!("try-lock {name} {kind:?}")).await
    }

    async fn unlock(&mut self, name: &str, kind: LockKind) -> bool {
        let answer = self.ask(&format!("unlock {name} {kind:?}")).await;
        assert!(
            answer == "done" || answer.contains("IllegalMonitorStateException"),
            "{answer}"
        );
        answer == "done"
    }

    async fn downgrade(&mut self, name: &str) {
        self.lock(name, LockKind::Read).await;
        assert!(self.unlock(name, LockKind::Write).await);
    }

    async fn force_unlock(&mut self, name: &str, kind: LockKind) -> bool {
        self.value(&format!("force-unlock {name} {kind:?}")).await
    }

    async fn is_locked(&mut self, name: &str, kind: LockKind) -> bool {
        self.value(&format!("is-locked {name} {kind:?}")).await
    }

    async fn hold_count(&mut self, name: &str) -> u32 {
        self.value(&format!("counts {name}")).await
    }

    async fn waiter_sleeps(world: &World, name: &str) {
        let (mut watcher, question) = (Self::join(world).await, format!("is-asleep {name}"));
        eventually("the Java waiter sleeps", async || {
            watcher.value(&question).await
        })
        .await;
    }
}
