//! Two instances of a small bank, hit with concurrent withdrawals: without a lock, under the
//! layer and under the macro. Then Redis is restarted under a lock, and its holder is killed.

mod bank;
mod instance;
mod ledger;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use lock_examples::{Store, Twin};
use tokio::time::timeout;

use crate::bank::{AMOUNT, Route, lock_name};
use crate::instance::Instance;
use crate::ledger::{Ledger, OPENING_BALANCE};

const WITHDRAWALS: u16 = 100;
const AT_ONCE: usize = 16;
/// The default: for this long, a server that has restarted grants nothing.
const RESTART_GRACE: Duration = Duration::from_secs(3);
const TIME_LIMIT: Duration = Duration::from_secs(55);

#[tokio::main]
async fn main() -> Result<()> {
    let mut store = Store::start_restartable()?;
    match Twin::enter() {
        Some(ledger_url) => Instance::run_as_twin(&store, ledger_url).await,
        None => timeout(TIME_LIMIT, demo(&mut store))
            .await
            .context("the demo ran out of time")?,
    }
}

async fn demo(store: &mut Store) -> Result<()> {
    // Fail here, once, if the store cannot be reached.
    let locks = store.connect().await?;
    let ledger = Ledger::start().await?;
    let instances = [
        Instance::start(store, &ledger).await?,
        Instance::start(store, &ledger).await?,
    ];
    println!(
        "Bank: instance A ({}) and instance B ({}).",
        instances[0], instances[1]
    );

    println!(
        "\n{WITHDRAWALS} withdrawals of ${AMOUNT}, {AT_ONCE} at a time, from an account with ${OPENING_BALANCE}:\n"
    );
    println!(
        "  {:<20} {:>9} {:>9} {:>11}",
        "", "paid out", "debited", "money lost"
    );
    withdraw_concurrently(&instances, &ledger, Route::Unlocked, 1).await?;
    for (route, account) in [(Route::Layer, 2), (Route::Macro, 3)] {
        let lost = withdraw_concurrently(&instances, &ledger, route, account).await?;
        ensure!(lost == 0, "${lost} was lost under {}", route.title());
    }

    if store.is_shared() {
        outlive_redis_and_a_holder(store, instances, &locks, 4).await
    } else {
        println!("\nLeft out: separate processes, and killing a holder. Both need Redis.");
        Ok(())
    }
}

/// Prints one row of the table, and returns the money lost.
async fn withdraw_concurrently(
    instances: &[Instance],
    ledger: &Ledger,
    route: Route,
    account: u64,
) -> Result<i64> {
    let paid_out = stream::iter(instances.iter().cycle().take(WITHDRAWALS.into()))
        .map(|instance| instance.withdraw(route, account))
        .buffer_unordered(AT_ONCE)
        .try_fold(0, async |total, cash| Ok(total + cash))
        .await?;
    let debited = OPENING_BALANCE - ledger.balance(account).await?;
    let lost = paid_out - debited;
    let [paid, debit, loss] = [paid_out, debited, lost].map(|sum| format!("${sum}"));
    println!("  {:<20} {paid:>9} {debit:>9} {loss:>11}", route.title());
    Ok(lost)
}

async fn outlive_redis_and_a_holder(
    store: &mut Store,
    [mut a, b]: [Instance; 2],
    locks: &lock_core::LockClient,
    account: u64,
) -> Result<()> {
    let lease = Store::LEASE;
    println!(
        "\nInstance A locks an account and hangs. The lease is {lease:?} here (30s by default)."
    );
    a.hang(account).await?;

    let mut withdrawal = std::pin::pin!(b.withdraw(Route::Macro, account));
    let mut still_waits = async |patience| match timeout(patience, &mut withdrawal).await {
        Ok(result) => result.and(Err(anyhow!("instance B got in while A held the lock"))),
        Err(_) => Ok(()),
    };
    let patience = lease + Duration::from_secs(1);
    still_waits(patience).await?;
    println!(
        "After {patience:?} a withdrawal on B still waits, since A's watchdog renews the lease."
    );

    if store.restart()? {
        println!("Redis is killed, and restarts with no data.");
        let patience = RESTART_GRACE + Duration::from_secs(1);
        still_waits(patience).await?;
        println!("After {patience:?} B still waits, since A has put its lock back.");
    } else {
        println!("Left out: a restart of Redis, since the demo did not start this one.");
    }

    a.kill().await?;
    let killed = Instant::now();
    println!("Instance A is killed, with no chance to unlock.");
    let cash = withdrawal.await?;
    println!(
        "Instance B took over {:.1?} later and paid out ${cash}.",
        killed.elapsed()
    );
    ensure!(
        !locks.is_locked(lock_name(account)).await?,
        "the account is still locked"
    );
    Ok(())
}
