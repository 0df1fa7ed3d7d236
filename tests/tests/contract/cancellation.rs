//! Any future may be dropped at any await, and any guard on any thread.

use std::future::pending;

use lock_core::LockClient;
use lock_tests::{Kind, cancel_after_polls, granted, millis, promptly, soon};
use tokio::sync::oneshot;

use crate::harness::Case;

everywhere!(Kind::ALL =>
    a_request_does_nothing_until_it_is_polled,
    a_call_dropped_at_any_await_leaves_the_lock_free,
    a_guard_may_be_dropped_outside_any_runtime,
    cancelled_work_is_dropped_before_the_lock_is_released,
    detached_work_keeps_the_lock_after_its_caller_has_gone,
    a_client_outlives_the_runtime_that_built_it,
);

async fn a_request_does_nothing_until_it_is_polled(case: &Case) {
    let [ours, theirs] = case.clients().await;
    let _unpolled = case.lock(&ours).into_future();
    case.assert_freed(&ours).await;
    case.assert_freed(&theirs).await;
}

async fn a_call_dropped_at_any_await_leaves_the_lock_free(case: &Case) {
    let [ours, theirs] = case.clients().await;
    for polls in 1.. {
        let nested = case
            .lock(&ours)
            .run(case.lock(&ours).run(tokio::task::yield_now()));
        let outcome = cancel_after_polls(polls, nested).await;
        case.assert_freed(&theirs).await;
        if let Some(finished) = outcome {
            return finished.unwrap().unwrap();
        }
    }
}

async fn a_guard_may_be_dropped_outside_any_runtime(case: &Case) {
    let [ours, theirs] = case.clients().await;
    let guard = case.lock(&ours).await.unwrap();
    let waiter = case.queue(&theirs, case.rival(&theirs)).await;
    std::thread::spawn(move || drop(guard)).join().unwrap();
    drop(granted(waiter).await);
}

async fn cancelled_work_is_dropped_before_the_lock_is_released(case: &Case) {
    /// Takes its time to drop, and then reports whether the waiter has got in.
    struct SlowDrop<F: Fn() -> bool>(F, std::sync::mpsc::Sender<bool>);
    impl<F: Fn() -> bool> Drop for SlowDrop<F> {
        fn drop(&mut self) {
            std::thread::sleep(millis(200));
            self.1.send(self.0()).unwrap();
        }
    }

    let [ours, theirs] = case.clients().await;
    let (report, overlapped) = std::sync::mpsc::channel();
    let (started, running) = oneshot::channel();
    let rival = tokio::sync::OnceCell::<lock_tests::Waiter>::new();
    let work = case.lock(&ours).run(async {
        let _state = SlowDrop(|| rival.get().unwrap().is_finished(), report);
        started.send(()).unwrap();
        pending::<()>().await;
    });
    let queue_rival = async {
        running.await.unwrap();
        rival
            .set(case.queue(&theirs, case.rival(&theirs)).await)
            .unwrap();
    };
    tokio::select! { outcome = work => panic!("{outcome:?}"), () = queue_rival => {} }
    assert!(!overlapped.recv().unwrap());
    drop(granted(rival.into_inner().unwrap()).await);
}

async fn detached_work_keeps_the_lock_after_its_caller_has_gone(case: &Case) {
    let [ours, theirs] = case.clients().await;
    let (started, running) = oneshot::channel();
    let (finish, finishing) = oneshot::channel();
    let detached = case.lock(&ours).run_detached(async move {
        started.send(()).unwrap();
        finishing.await.unwrap()
    });
    // The caller's own hold, which the work re-enters, is cancelled with it.
    let caller = case.lock(&ours).run(detached);
    tokio::select! { outcome = caller => panic!("{outcome:?}"), _ = soon("the work starts", running) => {} }

    for locks in [&ours, &theirs] {
        assert!(
            case.rival(locks)
                .wait(millis(100))
                .await
                .unwrap_err()
                .is_busy()
        );
    }
    finish.send(()).expect("the work is still running");
    case.assert_freed(&theirs).await;
}

async fn a_client_outlives_the_runtime_that_built_it(case: &Case) {
    let (url, name, kind): (_, _, Kind) = (case.url.clone(), case.name.clone(), case.kind);
    let first_life = std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        runtime.block_on(async {
            let locks = LockClient::connect(url).await.unwrap();
            let guard = kind.request(&locks, &name).await.unwrap();
            // This waiter dies with the runtime.
            tokio::spawn(kind.rival().request(&locks, &name).into_future());
            tokio::task::yield_now().await;
            (locks, guard)
        })
    });
    let (locks, guard) = first_life.join().unwrap();

    case.assert_taken(&locks).await;
    promptly("the guard unlocks", guard.unlock()).await.unwrap();
    case.assert_freed(&locks).await;
    lock_tests::until_idle(&locks).await;
}
