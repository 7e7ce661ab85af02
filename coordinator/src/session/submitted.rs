//! What a session on a server has beyond a local one: followers that come and go, and a life after a restart.

use std::sync::Arc;

use actix::{ActorContext, Addr, AsyncContext, Context, Handler, Message, Recipient};
use gantry_schema::{BuildMessage, Diagnostic, Event, EventKind, SessionRecord, Severity};
use gantry_store::Submission;
use tokio::sync::mpsc;

use super::{GiveUp, Opening, Running, Session};
use crate::{api::ApiError, cache::Cache, coordinator::Ended, places::Place, services::Services, uploads::Claim};

/// A session that takes the server down with it must not do so for ever.
const MAX_RESTARTS: u32 = 10;
/// Each has a queue of events. A further one displaces the oldest, which may be a connection that died unnoticed.
const MAX_FOLLOWERS: usize = 16;

/// What a session holds from its acceptance to its end.
pub struct Submitted {
    pub _inputs: Claim,
    pub _place: Place,
}

/// A follower's end of a session. If the messages end before `Closed`, the session goes on without it.
pub struct Following {
    pub messages: mpsc::UnboundedReceiver<BuildMessage>,
    /// Keeps the outputs in the cache until they are sent.
    _pins: Option<Cache>,
}

impl Following {
    pub fn of_record(record: SessionRecord, traced: bool) -> Self {
        let (sender, messages) = mpsc::unbounded_channel();
        let closed = BuildMessage::Closed { fault: record.fault, traced };
        for message in [BuildMessage::Snapshot(Box::new(record)), closed] {
            let _ = sender.send(message);
        }
        Self { messages, _pins: None }
    }
}

impl Session {
    pub fn open_submitted(
        services: Arc<Services>,
        Submission { session: id, identity, accepted_us, restarts, request }: Submission,
        submitted: Submitted,
        coordinator: Recipient<Ended>,
    ) -> Result<(Addr<Self>, Following), ApiError> {
        let opening = Opening { id, identity: Some(identity), at_us: accepted_us, request };
        Self::start(services, opening, coordinator, |session, context| {
            session.submitted = Some(submitted);
            if restarts > MAX_RESTARTS {
                context.notify(GiveUp(format!("the server stopped {restarts} times during this session")));
            } else if restarts > 0 {
                let diagnostic = Box::new(Diagnostic::new(Severity::Remark, "resumed after the server restarted"));
                session.record(vec![Event::now(EventKind::Diagnostic { module: None, diagnostic })]);
            }
            session.add_follower(None)
        })
    }

    fn add_follower(&mut self, first: Option<BuildMessage>) -> Following {
        let (sender, messages) = mpsc::unbounded_channel();
        first.into_iter().for_each(|message| drop(sender.send(message)));
        self.followers.retain(|follower| !follower.is_closed());
        if self.followers.len() >= MAX_FOLLOWERS {
            self.followers.pop_front();
        }
        self.followers.push_back(sender);
        Following { messages, _pins: Some(self.cache.clone()) }
    }

    /// Once the session has its outcome, no later server is to resume it.
    pub(super) fn settle(&mut self) {
        let Some(Submitted { _inputs: inputs, .. }) = self.submitted.take() else { return };
        let (store, id) = (self.services.store.clone(), self.id);
        tokio::task::spawn_blocking(move || {
            if let Err(error) = store.submissions().finish(id) {
                log::warn!("session {id}: {error}");
            }
            drop(inputs);
        });
    }
}

/// Has no answer once the session has an outcome.
#[derive(Message)]
#[rtype(result = "Option<Following>")]
pub struct Follow;

impl Handler<Follow> for Session {
    type Result = Option<Following>;

    fn handle(&mut self, _: Follow, _: &mut Context<Self>) -> Option<Following> {
        let record = self.running.as_ref()?.record.snapshot();
        Some(self.add_follower(Some(BuildMessage::Snapshot(Box::new(record)))))
    }
}

/// Stops the work, and leaves a submitted session for the next server.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Suspend;

impl Handler<Suspend> for Session {
    type Result = ();

    fn handle(&mut self, _: Suspend, context: &mut Context<Self>) {
        if self.submitted.is_none() {
            return context.notify(GiveUp("the server is stopping".into()));
        }
        let Some(Running { record, work }) = self.running.take() else { return };
        context.cancel_future(work);
        record.suspend();
        log::info!("session {} goes on at the next start", self.id);
        context.stop();
    }
}
