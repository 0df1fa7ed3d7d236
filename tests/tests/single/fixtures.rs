//! The fixtures do what the other tests rely on.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use lock_tests::{Fault, Logs, Pick, Port, Proxy, RedisServer, eventually_blocking, millis};
use tracing::Level;

fn dial(port: u16) -> TcpStream {
    let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.set_read_timeout(Some(lock_tests::PATIENCE)).unwrap();
    stream
}

/// Sends an inline command. The reply is empty if the connection was closed.
fn ask(stream: &mut TcpStream, command: &str) -> String {
    let _ = stream.write_all(format!("{command}\r\n").as_bytes());
    let mut reply = [0; 256];
    let length = stream.read(&mut reply).unwrap_or(0);
    String::from_utf8_lossy(&reply[..length]).trim().to_owned()
}

#[test]
fn a_server_keeps_its_port_restarts_empty_and_ends_on_drop() {
    let mut server = RedisServer::start_with(&["--requirepass", "secret"]);
    let port = server.port();
    server.run(&["SET", "key", "1"]);
    server.pause();
    server.resume();
    assert!(server.exists("key"));
    server.stop();
    assert!(Port::try_reserve(port).is_none());
    server.restart();
    assert!(!server.exists("key"));
    let mut stream = dial(port);
    drop(server);
    assert_eq!(ask(&mut stream, "PING"), "");
}

#[test]
fn the_proxy_delays_holds_drops_and_counts() {
    let server = RedisServer::start();
    let proxy = Proxy::start(server.port());
    let mut stream = dial(proxy.port());
    assert_eq!(ask(&mut stream, "PING"), "+PONG");

    proxy.inject(Pick::All, Fault::DelayRequests(millis(50)));
    proxy.inject(Pick::All, Fault::DelayReplies(millis(50)));
    let start = Instant::now();
    assert_eq!(ask(&mut stream, "PING"), "+PONG");
    assert!(start.elapsed() >= millis(100));
    assert_eq!(proxy.round_trips(Pick::All), 2);

    proxy.inject(Pick::Existing, Fault::BlackHole);
    stream.write_all(b"SET late 1\r\n").unwrap();
    drop(stream);
    let mut stream = dial(proxy.port());
    assert_eq!(ask(&mut stream, "EXISTS late"), ":0");
    proxy.heal();
    eventually_blocking("the held command arrives", || server.exists("late"));

    proxy.inject(Pick::All, Fault::DropReplies);
    assert_eq!(ask(&mut stream, "SET unanswered 1"), "");
    assert!(server.exists("unanswered"));
}

#[test]
fn the_proxy_picks_refuses_and_retargets() {
    let (first, second) = (RedisServer::start(), RedisServer::start());
    let proxy = Proxy::start(first.port());
    let (mut commands, mut subscriber) = (dial(proxy.port()), dial(proxy.port()));
    assert!(ask(&mut subscriber, "*2\r\n$9\r\nSUBSCRIBE\r\n$4\r\nnews").contains("news"));
    proxy.cut(Pick::Subscribers);
    proxy.refuse();
    assert_eq!(ask(&mut subscriber, "PING"), "");
    assert_eq!(ask(&mut dial(proxy.port()), "PING"), "");
    assert_eq!(ask(&mut commands, "PING"), "+PONG");
    assert_eq!((proxy.accepted(), proxy.connections(Pick::All)), (3, 1));

    proxy.heal();
    proxy.retarget(second.port());
    assert_eq!(ask(&mut dial(proxy.port()), "SET moved 1"), "+OK");
    assert!(second.exists("moved"));
}

#[test]
fn logs_are_captured_from_other_threads() {
    let logs = Logs::capture();
    std::thread::spawn(|| tracing::warn!(key = "captured-key", "trouble"))
        .join()
        .unwrap();
    assert_eq!(logs.at_least(Level::WARN, "captured-key").len(), 1);
    assert!(logs.at_least(Level::ERROR, "captured-key").is_empty());
}
