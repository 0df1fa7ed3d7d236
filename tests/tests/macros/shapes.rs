//! The sorts of function that the attribute goes on.

use std::fmt::{Debug, Display};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use lock_core::{LockClient, distributed_lock};
use lock_tests::Logs;

use crate::support::{Gate, Locked, Store, held_key};

on_both_stores!(
    a_returned_future_holds_the_lock_until_it_ends,
    trait_methods_hold_the_lock_until_they_end,
    async_trait_methods_see_self_and_patterns,
    generics_borrows_and_opaque_types,
    the_body_need_not_be_send,
);

/// Asserts that `call` holds `job:1` from its first poll to its end, and not before.
async fn assert_holds<F>(store: &Store, call: impl FnOnce(u8, Gate) -> F)
where
    F: Future<Output = Locked> + Send + 'static,
{
    let gate = Gate::default();
    let future = call(1, gate.clone());
    assert!(store.is_free("job:1").await);
    let call = store.spawn(future);
    gate.entered_by(1).await;
    assert!(store.keeps_rival_out("job:1").await);
    gate.open();
    call.await.unwrap().unwrap();
    assert!(store.is_free("job:1").await);
}

async fn a_returned_future_holds_the_lock_until_it_ends(store: &Store) {
    type Alias = Pin<Box<dyn Future<Output = Locked> + Send>>;

    #[allow(clippy::manual_async_fn, reason = "this form is under test")]
    #[distributed_lock(key = "job:{id}")]
    fn opaque(id: u8, gate: Gate) -> impl Future<Output = Locked> {
        async move { gate.pass().await }
    }
    #[distributed_lock(key = "job:{id}")]
    fn boxed(id: u8, gate: Gate) -> BoxFuture<'static, Locked> {
        async move { gate.pass().await }.boxed()
    }
    #[distributed_lock(key = "job:{id}")]
    fn aliased(id: u8, gate: Gate) -> Alias {
        Box::pin(async move { gate.pass().await })
    }
    assert_holds(store, opaque).await;
    assert_holds(store, boxed).await;
    assert_holds(store, aliased).await;
}

trait Native {
    fn required(&self, id: u8, gate: Gate) -> impl Future<Output = Locked> + Send;

    #[distributed_lock(key = "job:{id}")]
    async fn provided(&self, id: u8, gate: Gate) -> Locked {
        gate.pass().await
    }
}

#[async_trait]
trait Boxed: Send + Sync {
    async fn work(&self, id: u8, gate: Gate) -> Locked;

    async fn detached(self: Arc<Self>, pair: (u8, Gate)) -> Locked;

    async fn describe(&mut self, pair: (u8, u8), name: &str, unused: u8) -> Locked<String>;

    #[distributed_lock(key = "job:{id}")]
    async fn fallback(&self, id: u8, gate: Gate) -> Locked {
        gate.pass().await
    }
}

struct Worker {
    tenant: &'static str,
}

const WORKER: Worker = Worker { tenant: "job" };

impl Native for Worker {
    #[distributed_lock(key = "{self.tenant}:{id}")]
    async fn required(&self, id: u8, gate: Gate) -> Locked {
        gate.pass().await
    }
}

#[async_trait]
impl Boxed for Worker {
    #[tracing::instrument(skip_all)]
    #[distributed_lock(key = "{self.tenant}:{id}")]
    async fn work(&self, id: u8, gate: Gate) -> Locked {
        gate.pass().await
    }

    #[distributed_lock(key = "{self.tenant}:{id}", detach)]
    #[tracing::instrument(skip_all)]
    async fn detached(self: Arc<Self>, (id, gate): (u8, Gate)) -> Locked {
        gate.pass().await
    }

    #[distributed_lock(key = "{self.tenant}:{a}:{b}:{name}", when = !self.tenant.is_empty())]
    async fn describe(&mut self, (a, mut b): (u8, u8), name: &str, _: u8) -> Locked<String> {
        self.tenant = "changed";
        b += 1;
        Ok(format!("{} {b}", held_key().await?))
    }
}

async fn trait_methods_hold_the_lock_until_they_end(store: &Store) {
    assert_holds(store, |id, gate| WORKER.required(id, gate)).await;
    assert_holds(store, |id, gate| WORKER.provided(id, gate)).await;
    assert_holds(store, |id, gate| WORKER.work(id, gate)).await;
    assert_holds(store, |id, gate| WORKER.fallback(id, gate)).await;
    assert_holds(store, |id, gate| Arc::new(WORKER).detached((id, gate))).await;
}

async fn async_trait_methods_see_self_and_patterns(store: &Store) {
    let mut worker: Box<dyn Boxed> = Box::new(WORKER);
    let call = worker.describe((1, 2), "x", 0);
    assert_eq!(store.locks.provide(call).await.unwrap(), "job:1:2:x 3");
}

async fn generics_borrows_and_opaque_types(store: &Store) {
    #[distributed_lock(key = "{id}:{N}:{suffix}")]
    async fn generic<T, E, const N: usize>(id: T, suffix: impl Display) -> Result<impl Display, E>
    where
        T: Display,
        E: From<lock_core::LockError>,
    {
        Ok(held_key().await?)
    }
    #[distributed_lock]
    async fn borrow(mut text: &str) -> Locked<&str> {
        const MARK: char = '!';
        text = text.trim_end_matches(MARK);
        Ok(text)
    }
    #[distributed_lock(or_else = |error| Box::new(error))]
    async fn coerce(early: bool) -> Box<dyn Debug> {
        if early {
            return Box::new(1);
        }
        Box::new("late")
    }
    let all = async {
        let key = generic::<_, anyhow::Error, 2>(1, 'c').await.unwrap();
        assert_eq!(key.to_string(), "1:2:c");
        assert_eq!(borrow("hi!").await.unwrap(), "hi");
        assert_eq!(format!("{:?}", coerce(true).await), "1");
    };
    store.locks.provide(all).await;
}

async fn the_body_need_not_be_send(store: &Store) {
    #[distributed_lock(key = "job:{id}")]
    async fn local(id: Rc<u8>) -> Locked<(String, Rc<u8>)> {
        Ok((held_key().await?, id))
    }
    let (key, _) = store.locks.provide(local(Rc::new(1))).await.unwrap();
    assert_eq!(key, "job:1");
}

#[tokio::test]
async fn stacks_with_instrument_in_either_order() {
    #[tracing::instrument(err)]
    #[distributed_lock(key = "job:{id}")]
    async fn span_outside(id: u8) -> Locked<String> {
        held_key().await
    }
    #[distributed_lock(key = "job:{id}")]
    #[tracing::instrument]
    async fn span_inside(id: u8) -> Locked<String> {
        held_key().await
    }
    let logs = Logs::capture();
    let locks = LockClient::in_memory();
    assert_eq!(locks.provide(span_outside(201)).await.unwrap(), "job:201");
    assert_eq!(locks.provide(span_inside(202)).await.unwrap(), "job:202");
    for (field, name) in [("id=201", "span_outside"), ("id=202", "span_inside")] {
        assert!(
            logs.containing(field)
                .iter()
                .any(|entry| entry.span == Some(name))
        );
    }
}

#[tokio::test]
async fn generated_names_do_not_hide_the_users() {
    #[distributed_lock(key = "{client}:{wanted}:{error}:{here}", when = wanted)]
    async fn job(client: u8, wanted: bool, error: u8, here: u8) -> Locked<String> {
        held_key().await
    }
    let call = LockClient::in_memory().provide(job(1, true, 2, 3));
    assert_eq!(call.await.unwrap(), "1:true:2:3");
}
