//! Shares the embedded workers among sessions in turn, so that a large build cannot starve a small one.

use std::{cmp::Reverse, collections::VecDeque, num::NonZeroUsize, sync::Arc};

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message};
use gantry_schema::{Failure, Priority, SessionId};
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::oneshot;

use crate::errands::Errands;

/// One slot in this many is given out with no regard to priority, so that no session waits for ever.
const PLAIN_TURN: usize = 4;

pub struct Scheduler {
    free: Vec<usize>,
    /// The session at the front is served next.
    sessions: VecDeque<Queue>,
    turns: usize,
    gauges: Gauges,
}

#[derive(Clone, Default)]
pub struct Gauges {
    pub busy: Gauge,
    pub queued: Gauge,
}

struct Queue {
    session: SessionId,
    limit: usize,
    priority: Priority,
    busy: usize,
    waiting: VecDeque<oneshot::Sender<Slot>>,
}

impl Scheduler {
    pub fn new(workers: NonZeroUsize, gauges: Gauges) -> Self {
        Self { free: (0..workers.get()).rev().collect(), sessions: VecDeque::new(), turns: 0, gauges }
    }

    fn next_turn(&mut self) -> Option<usize> {
        let is_plain = (self.turns + 1).is_multiple_of(PLAIN_TURN);
        let queues = self.sessions.iter().enumerate();
        let ready = queues.filter(|(_, queue)| queue.busy < queue.limit && !queue.waiting.is_empty());
        let (turn, _) = ready.min_by_key(|(_, queue)| (!is_plain).then_some(Reverse(queue.priority)))?;
        self.turns += 1;
        Some(turn)
    }

    fn dispatch(&mut self, context: &mut Context<Self>) {
        while let Some(&index) = self.free.last()
            && let Some(turn) = self.next_turn()
            && let Some(mut queue) = self.sessions.remove(turn)
        {
            if let Some(waiter) = queue.waiting.pop_front() {
                self.free.pop();
                queue.busy += 1;
                self.gauges.queued.dec();
                self.gauges.busy.inc();
                // If the waiter has given up, the slot is dropped and so comes back.
                let _ = waiter.send(Slot { index, session: queue.session, scheduler: context.address() });
            }
            self.sessions.push_back(queue);
        }
    }
}

impl Actor for Scheduler {
    type Context = Context<Self>;
}

/// One session's claim on the workers.
#[derive(Clone)]
pub struct Share {
    scheduler: Addr<Scheduler>,
    pub session: SessionId,
    /// The most slots that it holds at once.
    pub limit: usize,
    pub priority: Priority,
    errands: Arc<Errands<Slot>>,
}

impl Share {
    pub fn new(scheduler: Addr<Scheduler>, session: SessionId, limit: usize, priority: Priority) -> Self {
        Self { scheduler, session, limit, priority, errands: Arc::default() }
    }

    async fn acquire(&self) -> Result<Slot, Failure> {
        let (reply, slot) = oneshot::channel();
        self.scheduler.do_send(Acquire { session: self.session, limit: self.limit, priority: self.priority, reply });
        slot.await.map_err(|_| Failure::infrastructure("the scheduler has stopped"))
    }

    /// Runs `work` on a worker's thread when the session's turn comes. A panic fails only this call.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Slot) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        self.errands.run(self.acquire(), work).await
    }
}

/// The right to keep one core busy, until it is dropped.
pub struct Slot {
    pub index: usize,
    session: SessionId,
    scheduler: Addr<Scheduler>,
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.scheduler.do_send(Release { index: self.index, session: self.session });
    }
}

#[derive(Message)]
#[rtype(result = "()")]
struct Acquire {
    session: SessionId,
    limit: usize,
    priority: Priority,
    reply: oneshot::Sender<Slot>,
}

impl Handler<Acquire> for Scheduler {
    type Result = ();

    fn handle(&mut self, Acquire { session, limit, priority, reply }: Acquire, context: &mut Context<Self>) {
        match self.sessions.iter_mut().find(|queue| queue.session == session) {
            Some(queue) => queue.waiting.push_back(reply),
            None => self.sessions.push_back(Queue { session, limit, priority, busy: 0, waiting: [reply].into() }),
        }
        self.gauges.queued.inc();
        self.dispatch(context);
    }
}

#[derive(Message)]
#[rtype(result = "()")]
struct Release {
    index: usize,
    session: SessionId,
}

impl Handler<Release> for Scheduler {
    type Result = ();

    fn handle(&mut self, Release { index, session }: Release, context: &mut Context<Self>) {
        self.free.push(index);
        self.gauges.busy.dec();
        self.sessions.retain_mut(|queue| {
            queue.busy -= usize::from(queue.session == session);
            queue.busy > 0 || !queue.waiting.is_empty()
        });
        self.dispatch(context);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use parking_lot::Mutex;

    use super::*;

    fn scheduler(workers: usize) -> Addr<Scheduler> {
        Scheduler::new(NonZeroUsize::new(workers).unwrap(), Gauges::default()).start()
    }

    fn share(scheduler: &Addr<Scheduler>, limit: usize) -> Share {
        Share::new(scheduler.clone(), SessionId::generate(), limit, Priority::Normal)
    }

    /// The order in which one worker is given to the jobs of a large session, `L`, and of a small one.
    async fn order_of(jobs: &str, priority_of_small: Priority) -> String {
        let scheduler = scheduler(1);
        let (large, small) = (share(&scheduler, 1), Share { priority: priority_of_small, ..share(&scheduler, 1) });
        let order = Mutex::new(String::new());
        let jobs = jobs.chars().map(async |name| {
            let _slot = (if name == 'L' { &large } else { &small }).acquire().await;
            order.lock().push(name);
        });
        join_all(jobs).await;
        order.into_inner()
    }

    #[actix::test]
    async fn a_small_session_does_not_wait_behind_a_large_one() {
        assert_eq!(order_of("LLLLLLss", Priority::Normal).await, "LLsLsLLL");
    }

    #[actix::test]
    async fn a_higher_priority_goes_first_but_starves_nobody() {
        assert_eq!(order_of("LLLLssssss", Priority::High).await, "LssLsssLsL");
    }

    #[actix::test]
    async fn a_session_at_its_limit_leaves_slots_to_others() {
        let scheduler = scheduler(2);
        let (limited, other) = (share(&scheduler, 1), share(&scheduler, 2));
        let _held = limited.acquire().await.unwrap();
        tokio::select! {
            biased;
            _ = limited.acquire() => panic!("the limit was passed"),
            slot = other.acquire() => assert_eq!(slot.unwrap().index, 1),
        }
    }

    #[actix::test]
    async fn a_panic_fails_one_job_and_frees_its_slot() {
        let share = share(&scheduler(1), 1);
        let failure = share.run::<()>(|_| panic!("out of bounds")).await.unwrap_err();
        assert_eq!(failure.diagnostic.message, "internal error: out of bounds");
        assert_eq!(share.run(|slot| Ok(slot.index)).await, Ok(0));
    }
}
