//! The results of one scenario.

use std::collections::BTreeSet;

use bench_protocol::Setting;

use crate::contender::{Contender, Role};
use crate::metric::{Metric, Sample, quantile};
use crate::scenario::Scenario;

pub struct Table {
    pub scenario: Scenario,
    pub rows: Vec<Row>,
}

pub struct Row {
    pub contender: Contender,
    pub setting: Setting,
    pub rounds: Vec<Sample>,
    pub failure: Option<String>,
}

impl Table {
    pub fn metrics(&self) -> BTreeSet<Metric> {
        self.rows
            .iter()
            .flat_map(|row| &row.rounds)
            .flat_map(Sample::keys)
            .copied()
            .collect()
    }

    pub fn median(&self, contender: Contender, metric: Metric) -> Option<f64> {
        best(
            self.rows.iter().filter(|row| row.contender == contender),
            metric,
        )?
        .median(metric)
    }

    pub fn best_peer(&self, metric: Metric) -> Option<&Row> {
        best(
            self.rows
                .iter()
                .filter(|row| row.contender.role == Role::Peer),
            metric,
        )
    }
}

impl Row {
    pub fn new(contender: Contender, setting: Setting) -> Self {
        Self {
            contender,
            setting,
            rounds: Vec::new(),
            failure: None,
        }
    }

    pub fn median(&self, metric: Metric) -> Option<f64> {
        self.quantile(metric, 0.5)
    }

    /// Nothing for a row that failed, however well its other rounds went.
    pub fn quantile(&self, metric: Metric, fraction: f64) -> Option<f64> {
        let values = self
            .rounds
            .iter()
            .filter_map(|round| round.get(&metric).copied());
        quantile(values, fraction).filter(|_| self.failure.is_none())
    }
}

pub fn best<'a>(rows: impl IntoIterator<Item = &'a Row>, metric: Metric) -> Option<&'a Row> {
    let sign = if metric.higher_is_better() { 1.0 } else { -1.0 };
    let scored = rows
        .into_iter()
        .filter_map(|row| Some((sign * row.median(metric)?, row)));
    scored
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, row)| row)
}
