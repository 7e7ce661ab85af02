//! Routes that start, feed and cancel builds.

use std::convert::Infallible;

use actix::Addr;
use actix_web::{HttpRequest, HttpResponse, post, put, web};
use bytes::{Bytes, BytesMut};
use futures_util::{StreamExt, stream};
use gantry_schema::{
    BUILD_HEADER, BlobRef, BuildMessage, BuildRequest, ErrorBody, MAX_MODULE_BYTES, MAX_MODULES, SessionId,
};

use super::{Answer, Api, ApiError, sessions::Reader};
use crate::{
    coordinator::{Admit, Find, Submit},
    session::{Cancel, Session, TakeWanted, Wanted},
};

pub const STREAM: &str = "application/x-gantry-build";
const MAX_REQUEST_BYTES: usize = 64 << 20;
/// Without the command line, which may name every module. The rest is indexed, and tags are in every listing.
const MAX_METADATA_BYTES: usize = 1 << 20;

/// Opens a session and streams it, on the local socket only.
///
/// Each line of the answer is a message, and an `output` line is followed by that artifact's bytes. Closing the
/// connection cancels the session.
#[utoipa::path(
    tag = "builds",
    request_body = BuildRequest,
    params(("gantry-build" = Option<String>, Header, description = "A daemon of another build stops to make way")),
    responses(
        (status = OK, body = BuildMessage, content_type = "application/x-gantry-build"),
        (status = BAD_REQUEST, body = ErrorBody),
        (status = PAYLOAD_TOO_LARGE, body = ErrorBody),
        (status = SERVICE_UNAVAILABLE, body = ErrorBody, description = "Ask again"),
    )
)]
#[post("/v1/builds")]
pub async fn submit(api: web::Data<Api>, http: HttpRequest, body: web::Payload) -> Result<HttpResponse, ApiError> {
    let body = read_request(body).await?;
    let client_build = http.headers().get(BUILD_HEADER).map(|value| String::from_utf8_lossy(value.as_bytes()).into());
    api.coordinator.send(Admit { client_build }).await??;

    let mut frames = api.coordinator.send(Submit(decode_request(&body)?)).await??;
    let frames = stream::poll_fn(move |context| frames.poll_recv(context));
    let bytes = frames.map(|frame| Ok::<_, Infallible>(frame.bytes));
    Ok(HttpResponse::Ok().content_type(STREAM).streaming(bytes))
}

pub async fn read_request(body: web::Payload) -> Result<Bytes, ApiError> {
    (body.to_bytes_limited(MAX_REQUEST_BYTES).await)
        .map_err(|_| ApiError::too_large(format!("a build request is at most {} MiB", MAX_REQUEST_BYTES >> 20)))?
        .map_err(ApiError::bad_request)
}

pub fn decode_request(body: &[u8]) -> Result<BuildRequest, ApiError> {
    let mut request: BuildRequest = serde_json::from_slice(body).map_err(ApiError::bad_request)?;
    if request.modules.len() + request.unreadable.len() > MAX_MODULES {
        return Err(ApiError::too_large(format!("a build has at most {MAX_MODULES} modules")));
    }
    if let Some(module) = request.modules.iter().find(|module| module.input.size > MAX_MODULE_BYTES) {
        return Err(ApiError::too_large(format!("{} is over {} GiB", module.name, MAX_MODULE_BYTES >> 30)));
    }
    let command_line = std::mem::take(&mut request.metadata.command_line);
    if serde_json::to_vec(&request.metadata).map_err(ApiError::bad_request)?.len() > MAX_METADATA_BYTES {
        let message = format!("a build's tags and other metadata are at most {} MiB", MAX_METADATA_BYTES >> 20);
        return Err(ApiError::too_large(message));
    }
    request.metadata.command_line = command_line;
    match request.workers {
        Some(0) => Err(ApiError::bad_request("a build needs at least one worker")),
        _ => Ok(request),
    }
}

/// Uploads a module that the session asked for with `input_wanted`.
#[utoipa::path(
    tag = "builds",
    request_body(content_type = "application/octet-stream"),
    responses(
        (status = NO_CONTENT),
        (status = BAD_REQUEST, body = ErrorBody, description = "The bytes are not those that the request named"),
        (status = CONFLICT, body = ErrorBody, description = "The module is not wanted"),
    )
)]
#[put("/v1/sessions/{session}/inputs/{module}")]
pub async fn upload(
    api: web::Data<Api>,
    path: web::Path<(SessionId, u32)>,
    mut body: web::Payload,
) -> Result<HttpResponse, ApiError> {
    let (session, module) = path.into_inner();
    let wanted = running(&api, session).await?.send(TakeWanted(module)).await.ok().flatten();
    let Wanted { input, reply } = wanted.ok_or_else(|| ApiError::conflict(format!("module {module} is not wanted")))?;
    let mismatch = || ApiError::bad_request(format!("module {module} does not have the digest that was announced"));

    let (mut bytes, mut hasher) = (BytesMut::with_capacity(input.size as usize), blake3::Hasher::new());
    while let Some(chunk) = body.next().await {
        let chunk = chunk.map_err(ApiError::bad_request)?;
        if (bytes.len() + chunk.len()) as u64 > input.size {
            return Err(mismatch());
        }
        hasher.update(&chunk);
        bytes.extend_from_slice(&chunk);
    }
    // Keys come from the announced digest, so no other bytes may be built under it.
    if BlobRef::from(&hasher) != input {
        return Err(mismatch());
    }
    let _ = reply.send(bytes.freeze());
    Ok(HttpResponse::NoContent().finish())
}

/// Cancels a running session, but not the work that another session awaits.
#[utoipa::path(
    tag = "builds",
    security(("token" = ["submit", "admin"])),
    params(("session" = String, Path, description = "An id, a unique short id, or `last`")),
    responses(
        (status = OK, body = SessionId),
        (status = NOT_FOUND, body = ErrorBody),
        (status = CONFLICT, body = ErrorBody, description = "The session has ended"),
    )
)]
#[post("/v1/sessions/{session}/cancel")]
pub async fn cancel(api: web::Data<Api>, reader: Reader, name: web::Path<String>) -> Answer<SessionId> {
    let id = reader.ask(move |sessions| sessions.resolve(&name)).await?;
    let session = running(&api, id).await?;
    session.send(Cancel).await.map_err(|_| not_running(id))?;
    // The session reads no more mail until its record is on disk.
    let _ = session.send(Cancel).await;
    Ok(web::Json(id))
}

async fn running(api: &Api, id: SessionId) -> Result<Addr<Session>, ApiError> {
    api.coordinator.send(Find(id)).await?.ok_or_else(|| not_running(id))
}

fn not_running(id: SessionId) -> ApiError {
    ApiError::conflict(format!("session {id} is not running"))
}
