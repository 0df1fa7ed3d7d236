//! Which key a call locks, and the label that it carries.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use lock_core::{ErrorKind, LockClient, distributed_lock};
use lock_tests::Logs;

use crate::support::{Locked, Store, held_key};

on_both_stores!(
    templates_mean_what_format_means,
    placeholders_follow_fields,
    any_expression_is_a_key,
    the_key_is_evaluated_once_before_the_body,
    the_default_key_is_the_functions_path,
    an_empty_computed_key_is_an_error,
);

/// Asserts which key a function with this `key` option and these arguments locks. The option and
/// the parameters pass through `macro_rules!`, which tests their hygiene too.
macro_rules! assert_key {
    ($store:ident, $key:expr, ($($pattern:pat, $ty:ty = $value:expr);*) => $expected:expr) => {{
        #[distributed_lock(key = $key)]
        async fn locked($($pattern: $ty),*) -> Locked<String> {
            held_key().await
        }
        assert_eq!($store.locks.provide(locked($($value),*)).await.unwrap(), $expected);
    }};
}

const TENANT: &str = "acme";

async fn templates_mean_what_format_means(store: &Store) {
    assert_key!(store, "plain", () => "plain");
    assert_key!(store, "order:{id}:{ id }", (id, u64 = 42) => "order:42:42");
    assert_key!(store, "{id:05}:{id:#x}", (id, u64 = 42) => "00042:0x2a");
    assert_key!(store, "{id:0width$}", (id, u8 = 7; width, usize = 3) => "007");
    assert_key!(store, "{id:?}", (id, Option<u8> = Some(1)) => "Some(1)");
    assert_key!(store, "{{{id}}}:{{id}}", (id, u8 = 7) => "{7}:{id}");
    assert_key!(store, "{TENANT}:é:{id}", (id, u8 = 7) => "acme:é:7");
    assert_key!(store, "{type}:{r#type}", (r#type, char = 'x') => "x:x");
    assert_key!(store, "lock4j:order#{id}", (id, u8 = 7) => "lock4j:order#7");
    assert_key!(store, "user:{name}", (name, &str = "a:{b} \"c\"") => "user:a:{b} \"c\"");
}

struct User {
    id: u32,
    r#type: &'static str,
}

struct Request {
    user: User,
}

const REQUEST: Request = Request {
    user: User {
        id: 5,
        r#type: "admin",
    },
};

impl Request {
    #[distributed_lock(key = "user:{self.user.id}")]
    async fn by_field(&self) -> Locked<String> {
        held_key().await
    }

    #[distributed_lock]
    async fn unnamed() -> Locked<String> {
        held_key().await
    }
}

async fn placeholders_follow_fields(store: &Store) {
    assert_key!(store, "{req.user.type}:{req.user.id:03}", (req, Request = REQUEST) => "admin:005");
    assert_key!(store, "{pair.1.0}", (pair, (u8, (u8, u8)) = (1, (2, 3))) => "2");
    assert_key!(store, "{a}:{b}", ((a, b), (u8, u8) = (1, 2)) => "1:2");
    assert_key!(store, "{id}", (User { id, .. }, User = REQUEST.user) => "5");
    assert_eq!(
        store.locks.provide(REQUEST.by_field()).await.unwrap(),
        "user:5"
    );
}

async fn any_expression_is_a_key(store: &Store) {
    #[distributed_lock(key = name)]
    async fn keeps_its_argument(name: String) -> Locked<bool> {
        Ok(held_key().await? == name)
    }
    assert!(
        store
            .locks
            .provide(keeps_its_argument("a".into()))
            .await
            .unwrap()
    );
    assert_key!(store, TENANT, () => "acme");
    assert_key!(store, id + 1, (id, u8 = 1) => "2");
    assert_key!(store, format!("mail:{}", to.to_lowercase()), (to, &str = "A@B") => "mail:a@b");
    assert_key!(store, std::future::ready("later").await, () => "later");
}

async fn the_key_is_evaluated_once_before_the_body(store: &Store) {
    #[distributed_lock(key = calls.fetch_add(1, SeqCst))]
    async fn job(calls: &AtomicU32) -> Locked<(u32, String)> {
        Ok((calls.load(SeqCst), held_key().await?))
    }
    let calls = AtomicU32::new(0);
    assert_eq!(
        store.locks.provide(job(&calls)).await.unwrap(),
        (1, "0".into())
    );
    assert_eq!(calls.load(SeqCst), 1);
}

#[distributed_lock]
async fn unnamed<T: Default>() -> Locked<(String, T)> {
    Ok((held_key().await?, T::default()))
}

async fn the_default_key_is_the_functions_path(store: &Store) {
    let all = async {
        assert_eq!(unnamed::<u8>().await.unwrap().0, "macros::keys::unnamed");
        assert_eq!(unnamed::<bool>().await.unwrap().0, "macros::keys::unnamed");
        assert_eq!(
            Request::unnamed().await.unwrap(),
            "macros::keys::Request::unnamed"
        );
    };
    store.locks.provide(all).await;
}

async fn an_empty_computed_key_is_an_error(store: &Store) {
    #[distributed_lock(key = "{name}")]
    async fn job(name: &str) -> Locked {
        panic!("must not run");
    }
    let error = store.locks.provide(job("")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidName);
}

#[distributed_lock(key = format!("labelled:{id}"))]
async fn computed_key(id: u8) -> Locked {
    Ok(())
}

#[tokio::test]
async fn the_label_is_the_template_or_the_functions_path() {
    #[distributed_lock(key = "labelled:{id}")]
    async fn one(id: u8) -> Locked {
        Ok(())
    }
    #[distributed_lock(keys = ["labelled:{a}", "labelled:{b}"])]
    async fn two(a: u8, b: u8) -> Locked {
        Ok(())
    }
    let logs = Logs::capture();
    let all = async { tokio::try_join!(one(1), two(2, 3), computed_key(4)) };
    LockClient::in_memory().provide(all).await.unwrap();
    for label in [
        "labelled:{id}",
        "labelled:{a}, labelled:{b}",
        "macros::keys::computed_key",
    ] {
        assert!(!logs.containing(label).is_empty(), "no span names {label}");
    }
}

#[tokio::test]
async fn the_call_site_is_the_attribute() {
    const LINE: u32 = line!() + 1;
    #[distributed_lock(client = locks)]
    async fn call_site(locks: &LockClient) -> Locked<(&'static str, u32)> {
        let site = locks.held()[0].call_site;
        Ok((site.file(), site.line()))
    }
    assert_eq!(
        call_site(&LockClient::in_memory()).await.unwrap(),
        (file!(), LINE)
    );
}
