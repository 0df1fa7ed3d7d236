//! Plain `fn`s.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread;

use lock_core::{ErrorKind, LockClient, distributed_lock};
use lock_tests::millis;

use crate::support::{Locked, Store};

fn stores() -> [Store; 2] {
    [Store::redis(), Store::memory()]
}

#[distributed_lock(key = "counter", wait = "10s", client = locks)]
fn increment(locks: &LockClient, counter: &AtomicU32) -> Locked {
    let before = counter.load(SeqCst);
    thread::sleep(millis(2));
    counter.store(before + 1, SeqCst);
    Ok(())
}

#[test]
fn threads_without_a_runtime_lose_no_update() {
    for store in stores() {
        let counter = AtomicU32::new(0);
        thread::scope(|threads| {
            for locks in [&store.locks, &store.rival].into_iter().cycle().take(16) {
                threads.spawn(|| increment(locks, &counter).unwrap());
            }
        });
        assert_eq!(counter.load(SeqCst), 16);
    }
}

#[test]
fn nested_calls_reenter_and_inherit_the_client() {
    #[distributed_lock(key = "job", wait = "0s")]
    fn inner() -> Locked<i64> {
        Ok(lock_core::current().unwrap().fencing_token())
    }
    #[distributed_lock(key = "job", client = locks)]
    fn outer(locks: &LockClient) -> Locked<bool> {
        Ok(inner()? == lock_core::current().unwrap().fencing_token())
    }
    for store in stores() {
        assert!(outer(&store.locks).unwrap());
    }
}

#[test]
fn a_panic_releases_the_lock() {
    #[distributed_lock(key = "counter", client = locks)]
    fn explode(locks: &LockClient) -> Locked {
        panic!("on purpose");
    }
    for store in stores() {
        assert!(thread::scope(|threads| threads
            .spawn(|| explode(&store.locks))
            .join()
            .is_err()));
        increment(&store.rival, &AtomicU32::new(0)).unwrap();
    }
}

#[test]
fn a_method_may_return_a_borrow_and_skip_the_lock() {
    struct Log(LockClient, Vec<bool>);
    impl Log {
        #[distributed_lock(client = self.0, when = locked)]
        fn append(&mut self, locked: bool) -> Locked<&mut [bool]> {
            self.1.push(lock_core::current().is_some());
            Ok(&mut self.1)
        }
    }
    let mut log = Log(LockClient::in_memory(), Vec::new());
    log.append(true).unwrap();
    assert_eq!(log.append(false).unwrap(), [true, false]);
}

#[tokio::test(flavor = "current_thread")]
async fn a_current_thread_runtime_is_refused() {
    let counter = AtomicU32::new(0);
    let error = increment(&LockClient::in_memory(), &counter).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::WouldBlock);
    assert_eq!(counter.load(SeqCst), 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn works_in_spawn_blocking() {
    for store in stores() {
        let call = move || {
            let counter = AtomicU32::new(0);
            increment(&store.locks, &counter).unwrap();
            drop(store);
            counter.into_inner()
        };
        assert_eq!(tokio::task::spawn_blocking(call).await.unwrap(), 1);
    }
}
