//! Connecting, and checking that a lock can be granted.

use std::time::Duration;

use lock_core::{ErrorKind, LockClient};
use lock_tests::{
    Fault, Pick, Port, RedisServer, assert_fails, eventually, millis, promptly, secs, soon,
};
use tokio::time::Instant;

use crate::rig::{NAME, Rig, has_own_process};

#[tokio::test]
async fn connect_names_the_server_that_refuses_it() {
    let closed = Port::reserve();
    let outcome = soon("connect fails", LockClient::connect(closed.url())).await;
    let message = assert_fails(outcome, ErrorKind::Unavailable).to_string();
    assert!(
        message.contains(&closed.number().to_string()) && message.contains("refused"),
        "{message}"
    );
}

#[tokio::test]
async fn connect_gives_up_on_a_silent_server_after_its_timeout() {
    let server = RedisServer::start();
    server.pause();
    let hasty = LockClient::builder(server.url())
        .connect_timeout(millis(200))
        .connect();
    let (hasty, default) = tokio::join!(
        promptly("connect fails", hasty),
        soon("connect fails", LockClient::connect(server.url()))
    );
    assert_fails(hasty, ErrorKind::Unavailable);
    assert_fails(default, ErrorKind::Unavailable);
}

#[tokio::test]
async fn a_wrong_password_is_reported_at_once_and_never_shown() {
    let server = RedisServer::start_with(&["--requirepass", "right-secret"]);
    let url = |credentials: &str| server.url().replace("//", &format!("//{credentials}"));
    for credentials in ["", ":wrong-secret@", "nobody:wrong-secret@"] {
        let eager = promptly("connect fails", LockClient::connect(url(credentials))).await;
        let lazy = LockClient::connect_lazy(url(credentials)).unwrap();
        let errors = [
            assert_fails(eager, ErrorKind::Config),
            assert_fails(
                promptly("lock fails", lazy.lock(NAME)).await,
                ErrorKind::Config,
            ),
        ];
        for error in errors {
            let shown = format!("{error} {error:?} {lazy:?}").to_lowercase();
            assert!(
                shown.contains("password") && !shown.contains("secret"),
                "{shown}"
            );
        }
    }
    assert_eq!(server.query::<u32>(&["DBSIZE"]), 0);
    LockClient::connect(url(":right-secret@"))
        .await
        .unwrap()
        .check()
        .await
        .unwrap();
}

#[test]
fn a_bad_url_or_setting_is_refused_without_a_runtime() {
    let closed = Port::reserve();
    let address = format!("127.0.0.1:{}", closed.number());
    for url in [
        String::new(),
        address.clone(),
        format!("http://:secret@{address}"),
        format!("redis://:secret@{address}/first"),
        "redis://:secret@127.0.0.1:99999".to_owned(),
    ] {
        let error = assert_fails(LockClient::connect_lazy(&url), ErrorKind::Config);
        assert!(!format!("{error} {error:?}").contains("secret"), "{error}");
    }
    let builder = || LockClient::builder(closed.url());
    for (builder, setting) in [
        (builder().watchdog_timeout(millis(99)), "watchdog"),
        (builder().watchdog_timeout(Duration::MAX), "watchdog"),
        (builder().response_timeout(Duration::ZERO), "response"),
        (builder().connect_timeout(Duration::ZERO), "connect"),
    ] {
        let error = assert_fails(builder.connect_lazy(), ErrorKind::Config);
        assert!(error.to_string().contains(setting), "{error}");
    }
}

#[tokio::test]
async fn a_url_may_have_stray_spaces_capitals_and_a_database() {
    let server = RedisServer::start();
    let locks = LockClient::connect(format!(" REDIS://127.0.0.1:{}/3\n", server.port()))
        .await
        .unwrap();
    let _guard = locks.lock(NAME).await.unwrap();
    assert!(
        server
            .query::<String>(&["INFO", "keyspace"])
            .contains("db3:")
    );
    assert!(!server.exists(NAME));
}

#[tokio::test]
async fn a_lazy_client_starts_while_the_server_is_down() {
    let mut server = RedisServer::start();
    server.stop();
    let locks = LockClient::connect_lazy(server.url()).unwrap();
    assert_fails(
        soon("the check fails", locks.check()).await,
        ErrorKind::Unavailable,
    );
    assert_fails(locks.try_lock(NAME).await, ErrorKind::Unavailable);

    server.restart();
    let connections = || server.query::<String>(&["CLIENT", "LIST"]).lines().count();
    eventually("it connects by itself", async || connections() > 1).await;
    eventually("the check passes", async || locks.check().await.is_ok()).await;
    let _guard = locks.lock(NAME).await.unwrap();
    assert!(server.exists(NAME));
}

#[tokio::test]
async fn check_leaves_no_key_and_fails_on_a_read_only_server() {
    let rig = Rig::start().await;
    rig.locks.check().await.unwrap();
    assert_eq!(rig.keys(), [""; 0]);

    let absent_primary = Port::reserve();
    rig.server.run(&[
        "REPLICAOF",
        "127.0.0.1",
        &absent_primary.number().to_string(),
    ]);
    let error = assert_fails(
        soon("the check fails", rig.locks.check()).await,
        ErrorKind::Unavailable,
    );
    assert!(error.to_string().contains("replica"), "{error}");

    rig.server.run(&["REPLICAOF", "NO", "ONE"]);
    eventually("the check passes again", async || {
        rig.locks.check().await.is_ok()
    })
    .await;
}

#[tokio::test]
async fn check_fails_within_the_response_timeout_on_a_silent_server() {
    let rig = Rig::start().await;
    let locks = LockClient::builder(rig.proxy.url())
        .response_timeout(millis(500))
        .connect()
        .await
        .unwrap();
    eventually("the check passes", async || locks.check().await.is_ok()).await;
    rig.proxy.inject(Pick::All, Fault::BlackHole);
    let start = Instant::now();
    assert_fails(
        soon("the check fails", locks.check()).await,
        ErrorKind::Unavailable,
    );
    assert!(start.elapsed() < secs(2), "{:?}", start.elapsed());
}

#[tokio::test]
async fn the_ambient_client_is_the_nearest_one() {
    if !has_own_process("startup::the_ambient_client_is_the_nearest_one") {
        return;
    }
    let [default, provided, locking] = [(); 3].map(|()| LockClient::in_memory());
    let ambient = async || LockClient::ambient().unwrap().id().to_owned();
    assert_fails(LockClient::ambient(), ErrorKind::NoClient);
    LockClient::set_default(default.clone()).unwrap();
    assert_fails(LockClient::set_default(provided.clone()), ErrorKind::Config);

    assert_eq!(ambient().await, default.id());
    assert_eq!(provided.provide(ambient()).await, provided.id());
    assert_eq!(
        provided
            .provide(locking.lock(NAME).run(ambient()))
            .await
            .unwrap(),
        locking.id()
    );
}
