//! Different kinds, and different sizes of semaphore, on one name.

use futures_util::future::join_all;
use lock_tests::{Kind, beats_the_recheck, eventually, granted, millis, promptly};
use tokio::time::sleep;

use crate::harness::{Case, assert_busy, at_once};

everywhere!(&[Kind::Exclusive, Kind::Fair, Kind::Read, Kind::Write, Kind::Semaphore(3)] =>
 no_kind_starves_another);
everywhere!(&[Kind::Exclusive, Kind::Fair, Kind::Write, Kind::Semaphore(2)] =>
    a_waiter_behind_its_own_clients_reader_keeps_other_readers_out,
);
everywhere!(&[Kind::Semaphore(2)] =>
    semaphores_of_two_sizes_share_a_name,
    a_larger_size_does_not_pass_a_waiter,
);
everywhere!(&[Kind::Read, Kind::Write, Kind::Semaphore(2)] =>
    a_release_wakes_a_waiter_that_is_first_only_in_the_store,
);
everywhere!(&[Kind::Write] => a_writer_that_reads_may_write_again);

async fn no_kind_starves_another(case: &Case) {
    let [one, other, newcomer] = case.clients().await;
    let stream = [(&one, 17), (&one, 23), (&other, 19), (&other, 29)].map(async |(locks, stay)| {
        loop {
            let work = async { sleep(millis(stay)).await };
            case.lock(locks).run(work).await.unwrap();
        }
    });
    let newcomers = async {
        for kind in Kind::ALL {
            for locks in [&newcomer, &one] {
                eventually("the name is busy", async || {
                    case.hold_count(locks).await > 0
                })
                .await;
                let request = kind.request(locks, &case.name).run(async {});
                promptly(&format!("{kind:?} gets in"), request)
                    .await
                    .unwrap();
            }
        }
    };
    tokio::select! { _ = join_all(stream) => unreachable!(), () = newcomers => {} }
}

async fn a_waiter_behind_its_own_clients_reader_keeps_other_readers_out(case: &Case) {
    let [ours, theirs] = case.clients().await;
    let reader = ours.read(&case.name).await.unwrap();
    let waiter = case.queue(&ours, case.lock(&ours)).await;
    eventually("readers elsewhere must wait", async || {
        at_once(theirs.read(&case.name)).await.is_err()
    })
    .await;
    drop(reader);
    drop(granted(waiter).await);
}

/// A fair waiter takes its place at once, and so ahead of an earlier one that has yet to ask.
#[expect(
    clippy::async_yields_async,
    reason = "the task is timed by its receiver"
)]
async fn a_release_wakes_a_waiter_that_is_first_only_in_the_store(case: &Case) {
    let [locks] = case.clients().await;
    let release = async |held: Kind| {
        let holder = held.request(&locks, &case.name).await.unwrap();
        let [earlier, fair] = [case.lock(&locks), locks.lock(&case.name).fair()];
        let earlier = case.queue_work(&locks, earlier.run(async {})).await;
        let fair = case.queue_work(&locks, fair.run(async {})).await;
        case.until_places(1).await;
        holder.unlock().await.unwrap();
        tokio::spawn(async { earlier.await.unwrap().and(fair.await.unwrap()) })
    };
    for held in [Kind::Exclusive, Kind::Fair] {
        assert!(
            beats_the_recheck(async || release(held).await).await,
            "behind {held:?}"
        );
    }
}

async fn semaphores_of_two_sizes_share_a_name(case: &Case) {
    let [old, new] = case.clients().await;
    let (small, large) = (|| case.lock(&old), || new.semaphore(&case.name, 3));
    let _first = at_once(small()).await.unwrap();
    let second = at_once(large()).await.unwrap();
    assert_busy(small()).await;
    let third = at_once(large()).await.unwrap();
    assert_busy(large()).await;

    second.unlock().await.unwrap();
    third.unlock().await.unwrap();
    drop(at_once(small()).await.unwrap());
}

async fn a_writer_that_reads_may_write_again(case: &Case) {
    let [ours, theirs] = case.clients().await;
    let writer = ours.write(&case.name).await.unwrap();
    let reader = writer.scope(at_once(ours.read(&case.name))).await.unwrap();
    let again = reader.scope(at_once(ours.write(&case.name))).await.unwrap();
    assert_eq!(again.fencing_token(), writer.fencing_token());
    assert_eq!(case.hold_count(&theirs).await, 3);

    writer.unlock().await.unwrap();
    reader.unlock().await.unwrap();
    assert_busy(theirs.read(&case.name)).await;
    again.unlock().await.unwrap();
    drop(at_once(theirs.write(&case.name)).await.unwrap());
}

async fn a_larger_size_does_not_pass_a_waiter(case: &Case) {
    let [ours, theirs] = case.clients().await;
    let large = || theirs.semaphore(&case.name, 5);
    let first = at_once(large()).await.unwrap();
    let _second = at_once(large()).await.unwrap();
    let waiter = case.queue(&ours, case.lock(&ours)).await;
    assert_busy(large()).await;

    drop(first);
    let _third = granted(waiter).await;
    drop(at_once(large()).await.unwrap());
}
