//! Periodic jobs and leaders.

use std::future::pending;
use std::time::Duration;

use lock_core::{ErrorKind, LockClient, LockError};
use lock_tests::{SHORT_LEASE, Task, assert_fails, eventually, millis, promptly, secs, soon};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::harness::Case;
use futures_util::future::poll_immediate;

everywhere!(&[Kind::Exclusive] =>
    a_period_has_one_run_whoever_starts_in_it,
    runs_do_not_overlap_and_failures_do_not_end_the_loop,
    a_leader_resigns_on_shutdown_and_stands_again_after_a_loss,
    a_leaders_work_may_return,
);
on_servers!(&[Kind::Exclusive] =>
    a_killed_run_has_used_up_its_period,
    a_job_goes_on_when_its_runner_is_killed,
    a_standby_follows_a_killed_leader,
);

const YEAR: Duration = secs(365 * 24 * 3600);

/// Runs a job that must find its period used up, until it has learnt that.
async fn assert_no_run(case: &Case, locks: &LockClient) {
    let (ran, mut runs) = mpsc::unbounded_channel();
    let job = move || std::future::ready(ran.send(()));
    let mut job = Box::pin(locks.every(&case.name, YEAR).run(job));
    assert!(poll_immediate(&mut job).await.is_none());
    let job = tokio::spawn(job);
    eventually("it sleeps", async || locks.stats().keys == 0).await;
    assert!(locks.shutdown(secs(5)).await.is_clean());
    assert_eq!(promptly("the loop ends", job).await.unwrap(), Ok(()));
    assert_eq!(runs.recv().await, None);
}

async fn a_period_has_one_run_whoever_starts_in_it(case: &Case) {
    let [first, second] = case.instances().await;
    let (ran, mut runs) = mpsc::unbounded_channel();
    let job = move || std::future::ready(ran.send(()));
    let job = tokio::spawn(first.every(&case.name, YEAR).run(job));
    soon("it runs", runs.recv()).await.unwrap();
    assert_no_run(case, &second).await;
    job.abort();
    assert_eq!(runs.recv().await, None);

    let never = first.every(&case.name, Duration::ZERO).run(async || ());
    assert_fails(never.await, ErrorKind::InvalidArgument);
}

async fn runs_do_not_overlap_and_failures_do_not_end_the_loop(case: &Case) {
    let instances: [_; 3] = case.instances().await;
    let (events, mut history) = mpsc::unbounded_channel();
    let jobs = [0, 1, 2].map(|number| {
        let events = events.clone();
        let job = move || {
            let events = events.clone();
            async move {
                events.send("start").unwrap();
                tokio::time::sleep(millis(50)).await;
                events.send("end").unwrap();
                assert_ne!(number, 0, "on purpose");
                Err::<(), _>("on purpose")
            }
        };
        tokio::spawn(instances[number].every(&case.name, millis(20)).run(job))
    });
    for expected in ["start", "end"].repeat(8) {
        assert_eq!(soon("it runs", history.recv()).await, Some(expected));
    }
    for (locks, job) in instances.iter().zip(jobs) {
        assert!(locks.shutdown(secs(5)).await.is_clean());
        assert_eq!(job.await.unwrap(), Ok(()));
    }
}

type Candidate = JoinHandle<Result<Option<()>, LockError>>;

/// Sends its token each time that it is elected.
fn stand(case: &Case, locks: &LockClient) -> (Candidate, mpsc::UnboundedReceiver<i64>) {
    let (elected, terms) = mpsc::unbounded_channel();
    let work = move || {
        let token = lock_core::current().unwrap().fencing_token();
        elected.send(token).unwrap();
        pending()
    };
    (tokio::spawn(locks.leader(&case.name).run(work)), terms)
}

async fn a_leader_resigns_on_shutdown_and_stands_again_after_a_loss(case: &Case) {
    let [first, standby] = case.instances().await;
    let election = standby.leader(&case.name);
    assert_eq!(election.current().await, Ok(None));
    let (leader, mut terms) = stand(case, &first);
    let token = soon("it leads", terms.recv()).await.unwrap();
    assert!(standby.force_unlock(&case.name).await.unwrap());
    let second_token = soon("it leads again", terms.recv()).await.unwrap();
    assert!(second_token > token);

    let (heir, mut later_terms) = stand(case, &standby);
    eventually("it stands by", async || standby.stats().subscriptions == 1).await;
    let current = election.current().await.unwrap().unwrap();
    assert!(current.owner.starts_with(first.id()));
    assert!(
        promptly("it resigns", first.shutdown(secs(60)))
            .await
            .is_clean()
    );
    assert_eq!(leader.await.unwrap(), Ok(None));
    assert!(promptly("the standby leads", later_terms.recv()).await > Some(second_token));
    heir.abort();
}

async fn a_leaders_work_may_return(case: &Case) {
    let [locks] = case.clients_with(|it| it.max_hold(millis(10))).await;
    let work = async || {
        tokio::time::sleep(millis(50)).await;
        7
    };
    assert_eq!(
        soon("it ends", locks.leader(&case.name).run(work)).await,
        Ok(Some(7))
    );
    case.assert_freed(&locks).await;
    assert_fails(locks.leader("").run(work).await, ErrorKind::InvalidName);
}

async fn a_killed_run_has_used_up_its_period(case: &Case) {
    let [locks] = case.instances().await;
    let mut runner = case.worker(SHORT_LEASE, Task::Every(YEAR));
    runner.expect("running");
    runner.kill();
    assert_no_run(case, &locks).await;
}

async fn a_job_goes_on_when_its_runner_is_killed(case: &Case) {
    let mut runner = case.worker(SHORT_LEASE, Task::Every(millis(100)));
    runner.expect("running");
    let heir = case.worker(SHORT_LEASE, Task::Every(millis(100)));
    heir.expect("waiting");
    runner.kill();
    heir.expect("running");
}

async fn a_standby_follows_a_killed_leader(case: &Case) {
    let [locks] = case.instances().await;
    let mut leader = case.worker(SHORT_LEASE, Task::Lead);
    leader.expect("running");
    let [mut killed, heir] = [(); 2].map(|()| case.worker(SHORT_LEASE, Task::Lead));
    killed.expect("waiting");
    heir.expect("waiting");
    killed.kill();
    leader.kill();
    heir.expect("running");
    eventually("all can see who leads", async || {
        let current = locks.leader(&case.name).current().await.unwrap();
        current.and_then(|it| it.process).map(|it| it.pid) == Some(heir.id())
    })
    .await;
}
