//! Judging a history.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::time::Duration;

use super::workload::LEASE;
use super::{DataLoss, Fault, History, Kind, Stamp, Tenure, Way, Write};
use crate::{millis, secs};

/// For how long after a grant a process may pass the lock on without asking Redis.
const HAND_OVER_WINDOW: Duration = millis(100);

/// A promise that the checker holds the library to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    /// No conflicting holders believe in their leases at once, unless Redis lost the lock.
    Exclusion,
    /// A name's tokens strictly increase, but for a grant that Redis lost and its hand-overs.
    TokenOrder,
    /// The register accepts no stale write, and so loses no update.
    Fencing,
    /// Every worker, and every busy lock, has a grant soon after Redis is writable.
    Progress,
    /// No key, subscription, task, thread or connection is left.
    Tidiness,
    /// No fault causes a panic, or an error other than busy, lost and unavailable.
    Errors,
}

/// A broken promise.
#[derive(Clone, Debug)]
pub struct Violation {
    /// Which.
    pub rule: Rule,
    /// What the history shows.
    pub evidence: String,
}

/// The verdict on a history, with its figures.
#[derive(Debug, Default)]
pub struct Report {
    /// Empty if the run passed.
    pub violations: Vec<Violation>,
    /// Grants, by kind and by the way they were taken. A `lock_all` counts once.
    pub grants: BTreeMap<(Kind, Way), usize>,
    /// Faults, by kind.
    pub faults: BTreeMap<Fault, usize>,
    /// Holders that entered beside one whose lock Redis had lost.
    pub overlaps_after_loss: usize,
    /// Tokens out of order because Redis had lost the lock.
    pub old_tokens_after_loss: usize,
    /// Writes that the register accepted.
    pub accepted_writes: usize,
    /// Writes that it refused.
    pub stale_writes: usize,
    /// How long each recovery took, shortest first.
    pub recoveries: Vec<Duration>,
}

/// How soon after `faults` every worker must have made progress.
pub(super) fn progress_limit(faults: &[Fault]) -> Duration {
    if faults.contains(&Fault::KillHolder) {
        secs(5) + LEASE
    } else {
        secs(5)
    }
}

/// Holds `history` to every [`Rule`].
pub fn check(history: &History) -> Report {
    let mut report = Report {
        stale_writes: history.stale_writes,
        ..Report::default()
    };
    let mut by_name = BTreeMap::<&str, Vec<&Tenure>>::new();
    let mut counted = HashSet::new();
    for tenure in &history.tenures {
        by_name.entry(&tenure.name).or_default().push(tenure);
        let grants = report.grants.entry((tenure.kind, tenure.way)).or_default();
        *grants += usize::from(counted.insert(tenure.grant));
    }
    for (name, mut tenures) in by_name {
        tenures.sort_by_key(|tenure| tenure.entered);
        let losses = history
            .losses
            .iter()
            .filter(|loss| loss.names.iter().any(|n| n == name));
        let losses: Vec<_> = losses.collect();
        report.check_exclusion(&tenures, &losses);
        report.check_token_order(&tenures, &losses);
    }
    for (name, writes) in &history.writes {
        report.check_fencing(name, writes);
    }
    for recovery in &history.recoveries {
        if recovery.took > progress_limit(&recovery.after) {
            report.violate(Rule::Progress, format!("{recovery:?}"));
        }
        report.recoveries.push(recovery.took);
    }
    report.recoveries.sort();
    for leftover in &history.leftovers {
        report.violate(Rule::Tidiness, leftover.clone());
    }
    for complaint in &history.complaints {
        report.violate(Rule::Errors, complaint.clone());
    }
    for &fault in &history.faults {
        *report.faults.entry(fault).or_default() += 1;
    }
    report
}

/// Whether `tenure` may rest on a grant that Redis had lost by the time `at`.
fn lost_by_redis(tenure: &Tenure, at: Stamp, losses: &[&DataLoss]) -> bool {
    // The first renewal after a loss reveals it, and without one the lease runs out.
    let believable = |loss: &DataLoss| loss.start <= at && at <= loss.end + LEASE;
    losses
        .iter()
        .any(|loss| tenure.asked <= loss.end + HAND_OVER_WINDOW && believable(loss))
}

impl Report {
    /// The rules that were broken.
    pub fn broken_rules(&self) -> Vec<Rule> {
        let mut rules: Vec<_> = self.violations.iter().map(|v| v.rule).collect();
        rules.sort();
        rules.dedup();
        rules
    }

    fn violate(&mut self, rule: Rule, evidence: String) {
        self.violations.push(Violation { rule, evidence });
    }

    fn check_exclusion(&mut self, tenures: &[&Tenure], losses: &[&DataLoss]) {
        let compatible = |holders: &[&Tenure]| {
            let admits =
                |t: &&Tenure| t.kind == holders[0].kind && holders.len() <= t.kind.capacity();
            holders.iter().all(admits)
        };
        let mut holders = Vec::<&Tenure>::new();
        for &newcomer in tenures {
            holders.retain(|holder| holder.until >= newcomer.entered);
            holders.push(newcomer);
            if compatible(&holders) {
                continue;
            }
            let mut known_to_redis = holders.clone();
            known_to_redis.retain(|holder| !lost_by_redis(holder, newcomer.entered, losses));
            if compatible(&known_to_redis) {
                self.overlaps_after_loss += 1;
            } else {
                self.violate(Rule::Exclusion, format!("{holders:?}"));
            }
        }
    }

    fn check_token_order(&mut self, tenures: &[&Tenure], losses: &[&DataLoss]) {
        fn higher<'a>(a: Option<&'a Tenure>, b: Option<&'a Tenure>) -> Option<&'a Tenure> {
            a.into_iter().chain(b).max_by_key(|tenure| tenure.token)
        }
        let mut seen = HashSet::new();
        // For each n, the highest token among the first n tenures.
        let mut highest = vec![None];
        let mut highest_sole = None;
        for (index, &tenure) in tenures.iter().enumerate() {
            // Holders that share a lock may enter in another order than they were granted.
            let earlier = if tenure.kind.is_sole() {
                highest[index]
            } else {
                let before_asking = tenures[..index].partition_point(|t| t.entered < tenure.asked);
                higher(highest[before_asking], highest_sole)
            };
            if !seen.insert(tenure.token) {
                self.violate(
                    Rule::TokenOrder,
                    format!("a token was given twice: {tenure:?}"),
                );
            } else if let Some(earlier) = earlier.filter(|earlier| earlier.token > tenure.token) {
                if lost_by_redis(tenure, tenure.entered, losses) {
                    self.old_tokens_after_loss += 1;
                } else {
                    self.violate(
                        Rule::TokenOrder,
                        format!("{tenure:?} came after {earlier:?}"),
                    );
                }
            }
            highest.push(higher(highest[index], Some(tenure)));
            highest_sole = higher(highest_sole, tenure.kind.is_sole().then_some(tenure));
        }
    }

    fn check_fencing(&mut self, name: &str, writes: &[Write]) {
        self.accepted_writes += writes.len();
        for pair in writes.windows(2) {
            if pair[1].token <= pair[0].token || pair[1].value != pair[0].value + 1 {
                self.violate(Rule::Fencing, format!("{name} accepted {pair:?}"));
            }
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut kinds, mut ways) = (BTreeMap::<_, usize>::new(), BTreeMap::<_, usize>::new());
        for ((kind, way), count) in &self.grants {
            *kinds.entry(kind).or_default() += count;
            *ways.entry(way).or_default() += count;
        }
        writeln!(
            f,
            "grants: {} {kinds:?} {ways:?}",
            kinds.values().sum::<usize>()
        )?;
        writeln!(
            f,
            "faults: {} {:?}",
            self.faults.values().sum::<usize>(),
            self.faults
        )?;
        writeln!(
            f,
            "overlaps where Redis lost the lock: {}",
            self.overlaps_after_loss
        )?;
        writeln!(
            f,
            "old tokens where Redis lost the lock: {}",
            self.old_tokens_after_loss
        )?;
        writeln!(
            f,
            "writes: {} accepted, {} refused as stale",
            self.accepted_writes, self.stale_writes
        )?;
        if let Some(longest) = self.recoveries.last() {
            let median = self.recoveries[self.recoveries.len() / 2];
            writeln!(f, "recovery: median {median:.2?}, longest {longest:.2?}")?;
        }
        writeln!(f, "violations: {}", self.violations.len())?;
        for rule in self.broken_rules() {
            for violation in self.violations.iter().filter(|v| v.rule == rule).take(5) {
                writeln!(f, "  {rule:?}: {}", violation.evidence)?;
            }
        }
        Ok(())
    }
}
