//! An operation, and the way back to whoever sent it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::sync::oneshot;

use super::{Answer, Fault, Op};
use crate::time::Time;

/// Takes the answers to its owners' requests, on whichever thread they come.
pub(crate) trait Claimant: Send + Sync {
    fn answered(self: Arc<Self>, op: &Op, receipt: Receipt, answer: Answer);
}

/// Numbers a key's waiters and requests in the order in which they came about, from 1.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Serial(pub u64);

/// Says which request an answer is for, and which waiter sent it, if one did.
pub(crate) struct Receipt {
    pub request: Serial,
    pub waiter: Serial,
}

/// Dropping it unanswered answers that the outcome is unknown. Either way it may call back into the
/// store, so hold no lock meanwhile.
pub(crate) struct Errand {
    pub op: Op,
    recipient: Option<Recipient>,
}

enum Recipient {
    Claimant(Arc<dyn Claimant>, Receipt),
    Pending(oneshot::Sender<Answer>),
}

impl Errand {
    pub fn of_claimant(op: Op, claimant: Arc<dyn Claimant>, receipt: Receipt) -> Self {
        let recipient = Some(Recipient::Claimant(claimant, receipt));
        Self { op, recipient }
    }

    pub fn awaited(op: Op) -> (Self, Pending) {
        let (sender, answer) = oneshot::channel();
        let recipient = Some(Recipient::Pending(sender));
        (Self { op, recipient }, Pending(answer))
    }

    /// The same errand, for the answer that this one no longer gets.
    pub fn take(&mut self) -> Self {
        let (op, recipient) = (self.op.clone(), self.recipient.take());
        Self { op, recipient }
    }

    /// Only the first answer is passed on.
    pub fn answer(&mut self, answer: Answer) {
        match self.recipient.take() {
            Some(Recipient::Claimant(claimant, receipt)) => {
                claimant.answered(&self.op, receipt, answer)
            }
            Some(Recipient::Pending(sender)) => drop(sender.send(answer)),
            None => {}
        }
    }
}

impl Drop for Errand {
    fn drop(&mut self) {
        if self.recipient.is_some() {
            self.answer(Answer::none(Time::now()));
        }
    }
}

impl Answer {
    /// Stands for one that never came.
    pub fn none(at: Time) -> Self {
        Self {
            result: Err(Fault::outage("the store did not answer in time")),
            uncertain: true,
            at,
        }
    }
}

/// The answer to a submitted operation.
pub(crate) struct Pending(oneshot::Receiver<Answer>);

impl Future for Pending {
    type Output = Answer;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Answer> {
        let answer = Pin::new(&mut self.0).poll(cx);
        answer.map(|answer| answer.expect("an errand is answered even if it is dropped"))
    }
}
