//! The checker's verdicts on histories made up for each rule.

use lock_tests::faults::{
    DataLoss, Fault, History, Kind, Recovery, Rule, Stamp, Tenure, Way, Write, check,
};
use lock_tests::millis;

fn at(ms: u64) -> Stamp {
    Stamp::default() + millis(ms)
}

/// Tenures on one name, each as its kind, its token, and its first and last millisecond.
fn history(tenures: &[(Kind, i64, u64, u64)]) -> History {
    let tenures = tenures
        .iter()
        .zip(0..)
        .map(|(&(kind, token, entered, until), grant)| Tenure {
            grant,
            worker: 0,
            name: "name".to_owned(),
            kind,
            way: Way::Run,
            token,
            asked: at(entered - 5),
            entered: at(entered),
            until: at(until),
        });
    History {
        tenures: tenures.collect(),
        ..History::default()
    }
}

fn with_loss(mut history: History, name: &str, ms: u64) -> History {
    history.losses.push(DataLoss {
        start: at(ms),
        end: at(ms),
        names: vec![name.to_owned()],
    });
    history
}

fn broken(history: &History) -> Vec<Rule> {
    check(history).broken_rules()
}

#[test]
fn only_readers_and_permits_may_overlap_and_only_with_their_own_kind() {
    let kinds = [
        Kind::Exclusive,
        Kind::Fair,
        Kind::Read,
        Kind::Write,
        Kind::Semaphore,
    ];
    for (first, second) in kinds.into_iter().flat_map(|a| kinds.map(|b| (a, b))) {
        assert_eq!(
            broken(&history(&[(first, 1, 10, 20), (second, 2, 21, 30)])),
            []
        );
        let shared = first == second && matches!(first, Kind::Read | Kind::Semaphore);
        let overlap = broken(&history(&[(first, 1, 10, 20), (second, 2, 19, 30)]));
        assert_eq!(
            overlap,
            Vec::from_iter((!shared).then_some(Rule::Exclusion)),
            "{first:?}, {second:?}"
        );
    }
}

#[test]
fn a_fourth_holder_of_three_permits_is_a_violation() {
    let holders = [1, 2, 3, 4].map(|token| (Kind::Semaphore, token, 10, 20));
    assert_eq!(broken(&history(&holders[..3])), []);
    assert_eq!(broken(&history(&holders)), [Rule::Exclusion]);
}

#[test]
fn a_loss_excuses_an_overlap_only_on_its_names_and_for_one_lease() {
    let overlap = || {
        history(&[
            (Kind::Exclusive, 1, 500, 3000),
            (Kind::Exclusive, 2, 2000, 2100),
        ])
    };
    let report = check(&with_loss(overlap(), "name", 1500));
    assert_eq!(
        (report.broken_rules(), report.overlaps_after_loss),
        (vec![], 1)
    );
    for (name, ms) in [
        ("other", 1500),
        ("name", 100),
        ("name", 600),
        ("name", 2050),
    ] {
        assert_eq!(
            broken(&with_loss(overlap(), name, ms)),
            [Rule::Exclusion],
            "{name} at {ms}"
        );
    }
}

#[test]
fn a_token_may_fall_only_in_the_hand_over_window_after_a_loss() {
    let falling = || {
        history(&[
            (Kind::Exclusive, 9, 510, 520),
            (Kind::Exclusive, 2, 550, 560),
        ])
    };
    assert_eq!(broken(&falling()), [Rule::TokenOrder]);
    assert_eq!(
        broken(&with_loss(falling(), "name", 400)),
        [Rule::TokenOrder]
    );
    let report = check(&with_loss(falling(), "name", 500));
    assert_eq!(
        (report.broken_rules(), report.old_tokens_after_loss),
        (vec![], 1)
    );
}

#[test]
fn readers_that_asked_together_may_enter_in_any_order_but_share_no_token() {
    assert_eq!(
        broken(&history(&[
            (Kind::Read, 2, 10, 40),
            (Kind::Read, 1, 12, 40)
        ])),
        []
    );
    for (token, entered) in [(1, 30), (2, 12)] {
        let readers = history(&[(Kind::Read, 2, 10, 40), (Kind::Read, token, entered, 40)]);
        assert_eq!(broken(&readers), [Rule::TokenOrder]);
    }
}

#[test]
fn a_stale_write_or_a_lost_update_is_a_violation() {
    for (token, value, rules) in [
        (6, 2, &[][..]),
        (4, 2, &[Rule::Fencing]),
        (6, 1, &[Rule::Fencing]),
    ] {
        let writes = vec![Write { token: 5, value: 1 }, Write { token, value }];
        let writes = [("name".to_owned(), writes)].into();
        assert_eq!(
            broken(&History {
                writes,
                ..History::default()
            }),
            rules
        );
    }
}

#[test]
fn recovery_gets_five_seconds_and_a_dead_holders_lease() {
    for (fault, ms, rules) in [
        (Fault::Crash, 4900, &[][..]),
        (Fault::Crash, 5100, &[Rule::Progress]),
        (Fault::KillHolder, 5900, &[]),
        (Fault::KillHolder, 6100, &[Rule::Progress]),
    ] {
        let recoveries = vec![Recovery {
            after: vec![fault],
            took: millis(ms),
            slowest: String::new(),
        }];
        assert_eq!(
            broken(&History {
                recoveries,
                ..History::default()
            }),
            rules
        );
    }
}
