//! How a session's work speaks to its actor, from any thread. Once the session has ended, nobody listens.

use actix::Message;
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use gantry_schema::{Artifact, BlobRef, Event, EventKind, Failure, Fault};
use tokio::sync::{mpsc, oneshot};

use super::Wanted;
use crate::cache::{Cache, Pieces};

/// Each batch costs a write to the disk and one to the client, so a busy session's reports are taken together.
const MAX_BATCH: usize = 1024;

#[derive(Clone)]
pub struct Link {
    reports: mpsc::UnboundedSender<Report>,
    /// Where a submitted session finds its inputs and leaves its outputs, since its client may be away.
    drop_box: Option<Cache>,
}

pub enum Report {
    Event(Event),
    Want(u32, Wanted),
    Output { module: u32, artifact: Artifact, body: Pieces, taken: oneshot::Sender<()> },
    Built(Option<Fault>),
}

#[derive(Message)]
#[rtype(result = "()")]
pub struct Reports(pub Vec<Report>);

impl Link {
    pub(super) fn new(drop_box: Option<Cache>) -> (Self, impl Stream<Item = Reports>) {
        let (reports, mut arriving) = mpsc::unbounded_channel();
        let arriving = stream::poll_fn(move |context| arriving.poll_recv(context));
        (Self { reports, drop_box }, arriving.ready_chunks(MAX_BATCH).map(Reports))
    }

    pub fn emit(&self, kind: EventKind) {
        self.report(Report::Event(Event::now(kind)));
    }

    /// Has the client upload a module. The bytes have been checked against `input`.
    pub async fn fetch_input(&self, module: u32, input: BlobRef) -> Result<Bytes, Failure> {
        if let Some(cache) = &self.drop_box {
            let gone = || Failure::infrastructure("the server no longer has the module; submit it again");
            return cache.body(input).await?.ok_or_else(gone);
        }
        let (reply, bytes) = oneshot::channel();
        self.report(Report::Want(module, Wanted { input, reply }));
        bytes.await.map_err(|_| Failure::infrastructure("the module's upload failed"))
    }

    pub async fn deliver(&self, module: u32, artifact: Artifact, body: Pieces) {
        if let Some(cache) = &self.drop_box {
            // The client is told of an output that is not there.
            return drop(cache.hold(artifact.blob, body).await);
        }
        let (taken, gone) = oneshot::channel();
        self.report(Report::Output { module, artifact, body, taken });
        let _ = gone.await;
    }

    pub(super) fn report(&self, report: Report) {
        let _ = self.reports.send(report);
    }
}
