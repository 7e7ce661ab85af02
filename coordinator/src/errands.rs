//! Blocking work that comes in many small pieces. Waking a thread costs more than most shards or look-ups do, so a
//! thread that has run one piece goes on with others that wait.

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use gantry_schema::Failure;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::blocking::contain_panic;

/// After this, a thread starts no further errand and gives its turn back.
const TURN_LENGTH: Duration = Duration::from_millis(1);

type Work<Turn> = Box<dyn FnOnce(&Turn) + Send>;
/// Empty once a thread has taken it.
type Errand<Turn> = Mutex<Option<Work<Turn>>>;

/// A `Turn` is the right to keep a thread busy, for any of these errands.
pub struct Errands<Turn> {
    waiting: Mutex<VecDeque<Weak<Errand<Turn>>>>,
}

impl<Turn> Default for Errands<Turn> {
    fn default() -> Self {
        Self { waiting: Mutex::default() }
    }
}

impl<Turn: Send + 'static> Errands<Turn> {
    /// Runs `work` in `turn`, or sooner in the turn of another errand. Dropping the future withdraws it, and a panic
    /// fails only this call.
    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        turn: impl Future<Output = Result<Turn, Failure>>,
        work: impl FnOnce(&Turn) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let (reply, mut result) = oneshot::channel();
        let work = move |turn: &Turn| drop(reply.send(contain_panic(|| work(turn))));
        let errand: Arc<Errand<Turn>> = Arc::new(Mutex::new(Some(Box::new(work))));
        self.waiting.lock().push_back(Arc::downgrade(&errand));
        let turn = tokio::select! {
            biased;
            result = &mut result => return result.map_err(Failure::infrastructure)?,
            turn = turn => turn?,
        };
        let own = errand.lock().take();
        if let Some(own) = own {
            let errands = self.clone();
            tokio::task::spawn_blocking(move || {
                let started = Instant::now();
                own(&turn);
                while let Some(next) = errands.take_next(started) {
                    next(&turn);
                }
            });
        } else {
            drop(turn);
        }
        result.await.map_err(Failure::infrastructure)?
    }

    fn take_next(&self, started: Instant) -> Option<Work<Turn>> {
        if started.elapsed() > TURN_LENGTH {
            return None;
        }
        let mut waiting = self.waiting.lock();
        std::iter::from_fn(|| waiting.pop_front()).find_map(|errand| errand.upgrade()?.lock().take())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use futures_util::{FutureExt, future::join_all};
    use tokio::sync::Semaphore;

    use super::*;

    #[actix::test]
    async fn each_errand_runs_once_unless_it_is_withdrawn() {
        let (errands, threads) = (Arc::new(Errands::default()), Arc::new(Semaphore::new(2)));
        let runs = Arc::new(AtomicU32::new(0));
        let never = std::future::pending();
        let counter = runs.clone();
        assert!(errands.run(never, move |_| Ok(counter.fetch_add(1, Ordering::Relaxed))).now_or_never().is_none());

        let all = (0..1000).map(|number| {
            let (turn, runs) = (threads.clone().acquire_owned(), runs.clone());
            errands.run(turn.map(|turn| turn.map_err(Failure::infrastructure)), move |_| {
                runs.fetch_add(1, Ordering::Relaxed);
                Ok(number)
            })
        });
        assert_eq!(join_all(all).await, (0..1000).map(Ok).collect::<Vec<_>>());
        assert_eq!(runs.load(Ordering::Relaxed), 1000);
    }
}
