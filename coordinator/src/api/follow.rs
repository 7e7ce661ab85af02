//! Streams a session to a client that may come late, or come again: the record so far, then events and outputs.

use std::{
    collections::{HashSet, VecDeque},
    time::Duration,
};

use actix_web::{HttpResponse, post, web};
use bytes::Bytes;
use futures_util::stream;
use gantry_schema::{
    Artifact, BuildMessage, CacheOutcome, Digest, ErrorBody, EventKind, FollowRequest, HEARTBEAT, Held, SessionId,
};
use tokio::sync::watch;
use utoipa::OpenApi;

use super::{Api, ApiError, Caller, builds, sessions::Reader};
use crate::{
    compression,
    coordinator::Find,
    session::{Follow, Following, lines},
};

#[derive(OpenApi)]
#[openapi(paths(follow))]
pub struct Document;

pub fn configure(config: &mut web::ServiceConfig) {
    config.service(follow);
}

/// Streams a session, running or not, until it has ended.
///
/// Each line is a message. A module's outputs come before the message that says that it has finished.
#[utoipa::path(
    tag = "builds",
    security(("token" = ["submit", "admin"])),
    params(("session" = String, Path, description = "An id, a unique short id, or `last`")),
    request_body = FollowRequest,
    responses(
        (status = OK, body = BuildMessage, content_type = "application/x-gantry-build"),
        (status = NOT_FOUND, body = ErrorBody),
        (status = SERVICE_UNAVAILABLE, body = ErrorBody, description = "Ask again"),
    )
)]
#[post("/v1/sessions/{session}/follow")]
async fn follow(
    api: web::Data<Api>,
    caller: Option<Caller>,
    reader: Reader,
    name: web::Path<String>,
    body: web::Payload,
) -> Result<HttpResponse, ApiError> {
    let request = builds::read_request(body).await?;
    let FollowRequest { outputs, held } = serde_json::from_slice(&request).map_err(ApiError::bad_request)?;
    let id = reader.ask(move |sessions| sessions.resolve(&name)).await?;
    let following = attach(&api, caller.as_ref().and_then(Caller::owner), id).await?;
    let following = following.ok_or_else(|| ApiError::unavailable("the session goes on when its server starts"))?;
    Ok(respond(api, caller, following, Outputs::new(outputs, held)))
}

/// Nothing, if the session has neither an actor nor an outcome. The caller must have the right to see it.
pub async fn attach(api: &Api, owner: Option<String>, id: SessionId) -> Result<Option<Following>, ApiError> {
    if let Some(session) = api.coordinator.send(Find(id)).await?
        && let Ok(Some(following)) = session.send(Follow).await
    {
        return Ok(Some(following));
    }
    let record = api.with_store(move |store| store.sessions(owner.as_deref()).find(id)).await?;
    let traced = api.services.exporter.is_some();
    Ok(record.filter(|record| record.has_ended()).map(|record| Following::of_record(record, traced)))
}

/// Which outputs a client is sent.
pub struct Outputs {
    are_wanted: bool,
    held: HashSet<(String, Digest)>,
}

impl Outputs {
    pub fn new(are_wanted: bool, held: Vec<Held>) -> Self {
        Self { are_wanted, held: held.into_iter().map(|held| (held.name, held.digest)).collect() }
    }

    fn include(&self, artifact: &Artifact) -> bool {
        self.are_wanted && !self.held.contains(&(artifact.name.clone(), artifact.blob.digest))
    }
}

pub fn respond(api: web::Data<Api>, caller: Option<Caller>, following: Following, outputs: Outputs) -> HttpResponse {
    let feed = Feed { _counted: api.feeds.subscribe(), api, caller, following, outputs, due: VecDeque::new() };
    let chunks = stream::try_unfold(feed, async |mut feed| Ok::<_, ApiError>(feed.next().await?.zip(Some(feed))));
    // The header keeps nginx from holding progress back.
    HttpResponse::Ok().content_type(builds::STREAM).insert_header(("x-accel-buffering", "no")).streaming(chunks)
}

/// Reads an output only when the connection can take it, so a slow client holds up nothing and takes little memory.
struct Feed {
    api: web::Data<Api>,
    caller: Option<Caller>,
    following: Following,
    outputs: Outputs,
    due: VecDeque<Piece>,
    _counted: watch::Receiver<()>,
}

enum Piece {
    Ready(Bytes),
    Output(u32, Artifact),
}

impl Feed {
    async fn next(&mut self) -> Result<Option<Bytes>, ApiError> {
        if self.due.is_empty() {
            match tokio::time::timeout(Duration::from_secs(HEARTBEAT), self.following.messages.recv()).await {
                Ok(Some(message)) => self.queue(message),
                Ok(None) => return Ok(None),
                Err(_) => self.queue(BuildMessage::Heartbeat),
            }
        }
        if self.caller.as_ref().is_some_and(|caller| caller.is_revoked(&self.api)) {
            return Ok(None);
        }
        Ok(match self.due.pop_front() {
            Some(Piece::Output(module, artifact)) => Some(self.read(module, artifact).await?),
            Some(Piece::Ready(bytes)) => Some(bytes),
            None => None,
        })
    }

    fn queue(&mut self, mut message: BuildMessage) {
        let mut send = |module: u32, artifacts: &[Artifact]| {
            let wanted = artifacts.iter().filter(|artifact| self.outputs.include(artifact));
            self.due.extend(wanted.map(|artifact| Piece::Output(module, artifact.clone())));
        };
        match &mut message {
            BuildMessage::Snapshot(record) => {
                for module in &mut record.modules {
                    send(module.id, &module.outputs);
                    module.shards.iter_mut().map(|shard| &mut shard.cache).for_each(hide_builder);
                    hide_builder(&mut module.cache);
                }
            }
            BuildMessage::Event(event) => match &mut event.kind {
                EventKind::ModuleFinished { module, outputs, .. } => send(*module, outputs),
                EventKind::ModuleKeyed { cache, .. } | EventKind::ShardFinished { cache, .. } => hide_builder(cache),
                _ => {}
            },
            _ => {}
        }
        self.due.push_back(Piece::Ready(lines(&[message])));
    }

    async fn read(&mut self, module: u32, artifact: Artifact) -> Result<Bytes, ApiError> {
        let blob = artifact.blob;
        let read = move |store: &gantry_store::Store| {
            let body = store.cache().body(&blob)?;
            body.map(|body| compression::compress(&body)).transpose().map_err(ApiError::internal)
        };
        let Some(compressed) = self.api.with_store(read).await? else {
            return Ok(lines(&[BuildMessage::Evicted { module, artifact }]));
        };
        let heading = BuildMessage::CompressedOutput { module, artifact, size: compressed.len() as u64 };
        self.due.push_front(Piece::Ready(compressed.into()));
        Ok(lines(&[heading]))
    }
}

/// It may be another identity's session.
fn hide_builder(outcome: &mut CacheOutcome) {
    if let CacheOutcome::Hit { built_by } | CacheOutcome::Shared { built_by } = outcome {
        *built_by = None;
    }
}
