//! The actor of one session. Every event passes through it, to the audit record, the metrics and the client.

mod link;
mod submitted;

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use actix::{
    Actor, ActorContext, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, Recipient, SpawnHandle,
    WrapFuture,
};
use bytes::Bytes;
use gantry_schema::{
    BlobRef, BuildMessage, BuildRequest, Event, EventKind, Failure, Fault, SessionId, SessionRecord, SessionStart,
    Status, now_us,
};
use gantry_store::OpenSession;
use tokio::sync::{mpsc, oneshot};

use self::link::{Report, Reports};
pub use self::{
    link::Link,
    submitted::{Follow, Following, Submitted, Suspend},
};
use crate::{
    api::ApiError,
    blocking::blocking,
    build,
    cache::{Cache, Pieces},
    coordinator::Ended,
    services::Services,
    trace,
};

/// A timer cannot be set for any length of time.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 86_400);

/// A piece of the answer to a build request.
pub struct Frame {
    pub bytes: Bytes,
    /// Dropped when the connection takes the frame, which lets a slow client hold back its own session.
    _taken: Option<oneshot::Sender<()>>,
}

/// Dropping it cancels the session.
pub type Frames = mpsc::UnboundedReceiver<Frame>;

pub fn lines(messages: &[BuildMessage]) -> Bytes {
    let mut lines = Vec::new();
    for message in messages {
        serde_json::to_writer(&mut lines, message).expect("messages have only string keys");
        lines.push(b'\n');
    }
    lines.into()
}

pub struct Session {
    id: SessionId,
    services: Arc<Services>,
    /// Absent once the session has an outcome.
    running: Option<Running>,
    /// The local client that feeds the session, and takes its outputs.
    client: Option<mpsc::UnboundedSender<Frame>>,
    followers: VecDeque<mpsc::UnboundedSender<BuildMessage>>,
    submitted: Option<Submitted>,
    wanted: HashMap<u32, Wanted>,
    coordinator: Recipient<Ended>,
    /// Held so that the cache's upkeep comes after the client has its answer.
    cache: Cache,
}

struct Opening {
    id: SessionId,
    identity: Option<String>,
    at_us: u64,
    request: BuildRequest,
}

struct Running {
    record: OpenSession,
    work: SpawnHandle,
}

/// An input that the client has been asked for.
pub struct Wanted {
    pub input: BlobRef,
    pub reply: oneshot::Sender<Bytes>,
}

impl Actor for Session {
    type Context = Context<Self>;

    fn stopped(&mut self, _: &mut Context<Self>) {
        self.coordinator.do_send(Ended(self.id));
    }
}

impl Session {
    /// A session that lasts only while its client stays.
    pub fn open(
        services: Arc<Services>,
        id: SessionId,
        request: BuildRequest,
        coordinator: Recipient<Ended>,
    ) -> Result<(Addr<Self>, Frames), ApiError> {
        let (client, frames) = mpsc::unbounded_channel();
        let opening = Opening { id, identity: None, at_us: now_us(), request };
        let (address, ()) = Self::start(services, opening, coordinator, |session, context| {
            session.client = Some(client.clone());
            let hung_up = actix::fut::wrap_future::<_, Self>(async move { client.closed().await });
            context.spawn(hung_up.map(|(), this, context| this.conclude(Status::Cancelled, None, context)));
        })?;
        Ok((address, frames))
    }

    /// `prepare` runs before the first event.
    fn start<T>(
        services: Arc<Services>,
        Opening { id, identity, at_us, mut request }: Opening,
        coordinator: Recipient<Ended>,
        prepare: impl FnOnce(&mut Self, &mut Context<Self>) -> T,
    ) -> Result<(Addr<Self>, T), ApiError> {
        let start = SessionStart {
            session: id,
            identity,
            trace_id: Some(trace::choose_trace_id(&request.metadata)),
            metadata: std::mem::take(&mut request.metadata),
            pipeline: request.options.pipeline.clone(),
        };
        let cache = Cache::new(&services.store, id, services.in_flight.clone());
        let mut context = Context::new();
        let (link, reports) = Link::new(start.identity.is_some().then(|| cache.clone()));
        context.add_message_stream(reports);
        let started = Event { at_us, kind: EventKind::SessionStarted(Box::new(start.clone())) };
        let record = services.store.begin(SessionRecord::new(start, at_us))?;

        if let Some(limit) = request.timeout_ms.map(Duration::from_millis) {
            let left = limit.saturating_sub(Duration::from_micros(now_us().saturating_sub(at_us)));
            let reason = format!("the session did not end within its timeout of {limit:?}");
            context.notify_later(GiveUp(reason), left.min(LONGEST_TIMEOUT));
        }
        let build = build::run(services.clone(), id, link.clone(), cache.clone(), request);
        // As a report, so that the outcome follows every event.
        let work = context.spawn(actix::fut::wrap_future(async move { link.report(Report::Built(build.await)) }));

        let mut session = Self {
            id,
            services,
            running: Some(Running { record, work }),
            client: None,
            followers: VecDeque::new(),
            submitted: None,
            wanted: HashMap::new(),
            coordinator,
            cache,
        };
        let prepared = prepare(&mut session, &mut context);
        session.publish(vec![started]);
        Ok((context.run(session), prepared))
    }

    fn record(&self, events: Vec<Event>) {
        if let Some(running) = self.running.as_ref().filter(|_| !events.is_empty()) {
            running.record.apply(&events);
            self.publish(events);
        }
    }

    fn publish(&self, events: Vec<Event>) {
        events.iter().for_each(|event| self.services.metrics.observe(&event.kind));
        self.tell_all(&events.into_iter().map(BuildMessage::Event).collect::<Vec<_>>());
    }

    fn tell_all(&self, messages: &[BuildMessage]) {
        self.tell_client(messages);
        for follower in &self.followers {
            messages.iter().for_each(|message| drop(follower.send(message.clone())));
        }
    }

    fn tell_client(&self, messages: &[BuildMessage]) {
        if let Some(client) = &self.client {
            let _ = client.send(Frame { bytes: lines(messages), _taken: None });
        }
    }

    /// `taken` goes with the last piece.
    fn send_body(&self, mut body: Pieces, taken: oneshot::Sender<()>) {
        let Some(client) = &self.client else { return };
        // An empty chunk would end the response.
        body.retain(|piece| !piece.is_empty());
        let last = body.pop().map(|bytes| Frame { bytes, _taken: Some(taken) });
        for frame in body.into_iter().map(|bytes| Frame { bytes, _taken: None }).chain(last) {
            let _ = client.send(frame);
        }
    }

    /// The one way out of the running state.
    fn conclude(&mut self, status: Status, fault: Option<Fault>, context: &mut Context<Self>) {
        if let Some(fault) = fault {
            self.record(vec![Event::now(EventKind::FaultFound { fault })]);
        }
        let Some(Running { record, work }) = self.running.take() else { return };
        // Work that another session awaits lives on in that session's copy of the shared future.
        context.cancel_future(work);
        let finished = Event::now(EventKind::SessionFinished { status });
        record.apply(std::slice::from_ref(&finished));
        let drop_box = self.submitted.is_some().then(|| self.cache.clone());
        let commit = async move {
            if let Some(cache) = drop_box {
                // The client may come for its outputs after a crash. It is told of any that are not there.
                let _ = cache.flush().await;
            }
            blocking(move || record.commit().map_err(Failure::infrastructure)).await
        };
        // The mailbox waits, so that whoever cancelled gets an answer only when the record is on disk.
        context.wait(commit.into_actor(self).map(move |committed, this, context| {
            match committed {
                Ok(record) => this.close(&record, finished, fault),
                Err(failure) => this.close_unrecorded(failure),
            }
            this.settle();
            context.stop();
        }));
    }

    fn close(&self, record: &SessionRecord, finished: Event, fault: Option<Fault>) {
        self.publish(vec![finished]);
        self.tell_all(&[BuildMessage::Closed { fault, traced: self.services.exporter.is_some() }]);
        self.services.metrics.observe_duration(record);
        if let Some(exporter) = &self.services.exporter {
            exporter.export(record);
        }
        log::info!("session {} {} in {} us", self.id, record.status, record.duration_us);
    }

    fn close_unrecorded(&self, Failure { fault, mut diagnostic }: Failure) {
        diagnostic.message.insert_str(0, "cannot record the session: ");
        log::error!("session {}: {}", self.id, diagnostic.message);
        let (reason, status) = (EventKind::Diagnostic { module: None, diagnostic }, Status::Failed);
        self.publish(vec![Event::now(reason), Event::now(EventKind::SessionFinished { status })]);
        self.tell_all(&[BuildMessage::Closed { fault: Some(fault), traced: false }]);
    }
}

impl Handler<Reports> for Session {
    type Result = ();

    fn handle(&mut self, Reports(reports): Reports, context: &mut Context<Self>) {
        if self.running.is_none() {
            return;
        }
        let mut events = Vec::new();
        for report in reports {
            if !matches!(report, Report::Event(_)) {
                self.record(std::mem::take(&mut events));
            }
            match report {
                Report::Event(event) => events.push(event),
                Report::Want(module, wanted) => {
                    self.wanted.insert(module, wanted);
                    self.tell_client(&[BuildMessage::InputWanted { module }]);
                }
                Report::Output { module, artifact, body, taken } => {
                    self.tell_client(&[BuildMessage::Output { module, artifact }]);
                    self.send_body(body, taken);
                }
                Report::Built(fault) => {
                    let status = if fault.is_some() { Status::Failed } else { Status::Succeeded };
                    return self.conclude(status, fault, context);
                }
            }
        }
        self.record(events);
    }
}

/// Fails the session for this reason.
#[derive(Message)]
#[rtype(result = "()")]
struct GiveUp(String);

impl Handler<GiveUp> for Session {
    type Result = ();

    fn handle(&mut self, GiveUp(reason): GiveUp, context: &mut Context<Self>) {
        let Failure { fault, diagnostic } = Failure::infrastructure(reason);
        self.record(vec![Event::now(EventKind::Diagnostic { module: None, diagnostic })]);
        self.conclude(Status::Failed, Some(fault), context);
    }
}

#[derive(Message)]
#[rtype(result = "()")]
pub struct Cancel;

impl Handler<Cancel> for Session {
    type Result = ();

    fn handle(&mut self, _: Cancel, context: &mut Context<Self>) {
        self.conclude(Status::Cancelled, None, context);
    }
}

/// Claims the right to upload a module.
#[derive(Message)]
#[rtype(result = "Option<Wanted>")]
pub struct TakeWanted(pub u32);

impl Handler<TakeWanted> for Session {
    type Result = Option<Wanted>;

    fn handle(&mut self, TakeWanted(module): TakeWanted, _: &mut Context<Self>) -> Option<Wanted> {
        self.wanted.remove(&module)
    }
}
