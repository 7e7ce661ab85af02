//! Speaks HTTP to whoever holds the store, and sees to it that someone does.

pub mod messages;
mod owner;
mod server;

use std::{
    fmt,
    io::Write,
    num::NonZeroUsize,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use gantry_coordinator::LentInputs;
use gantry_schema::{BUILD_HEADER, ErrorBody};
use parking_lot::Mutex;
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde::{Serialize, de::DeserializeOwned};
use tokio::runtime::Runtime;

use self::owner::Owner;
pub use self::server::{Server, ServerArgs};
use crate::{
    background,
    daemon::{self, Settings},
    exit::{Exit, Failure},
    home::{Home, Lock},
};

/// An owner may stop just as a request reaches it, but one that drops this many is broken.
const MAX_DROPPED_REQUESTS: u32 = 10;
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
const SILENT_WAIT: Duration = Duration::from_secs(1);

/// What to do when nobody holds the store.
#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    Daemon,
    /// Hold it in this process, until the client is dropped.
    InProcess,
    /// Fail with [`NobodyListens`].
    Never,
}

#[derive(Debug)]
pub struct NobodyListens;

impl fmt::Display for NobodyListens {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("no daemon is running")
    }
}

impl std::error::Error for NobodyListens {}

pub struct Client {
    http: reqwest::Client,
    /// Has no thread of its own. It goes before `owner`, which waits for connections to close.
    runtime: Runtime,
    owner: Mutex<Option<Owner>>,
    /// What the owner may build without an upload.
    pub inputs: LentInputs,
    home: Home,
    start: Start,
    workers: Option<NonZeroUsize>,
    /// Takes the place of this machine's store.
    server: Option<Server>,
}

impl Client {
    /// Nothing is started until a request finds nobody to answer it.
    pub fn connect(start: Start) -> Result<Self> {
        let home = Home::locate()?;
        // With no roots given, reqwest would spend milliseconds loading the system's.
        let http = reqwest::Client::builder()
            .unix_socket(home.socket_address())
            .no_proxy()
            .tls_certs_only([])
            .pool_max_idle_per_host(0)
            .build()?;
        Self::new(http, home, start, None)
    }

    fn of_server(server: Server) -> Result<Self> {
        Self::new(server.http.clone(), Home::locate()?, Start::Never, Some(server))
    }

    fn new(http: reqwest::Client, home: Home, start: Start, server: Option<Server>) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self {
            http,
            runtime,
            owner: Mutex::default(),
            inputs: LentInputs::default(),
            home,
            start,
            workers: None,
            server,
        })
    }

    /// How many workers to start if this process comes to hold the store.
    pub fn with_workers(mut self, workers: Option<NonZeroUsize>) -> Self {
        self.workers = workers;
        self
    }

    pub fn server(&self) -> Option<&Server> {
        self.server.as_ref()
    }

    pub fn home(&self) -> &Home {
        &self.home
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str, query: &impl Serialize) -> Result<T> {
        self.json(self.request(Method::GET, path).query(query))
    }

    pub fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        self.json(self.request(Method::POST, path).json(body))
    }

    /// Streams the answer to a `GET` into `out`.
    pub fn copy(&self, path: &str, query: &impl Serialize, out: &mut impl Write) -> Result<()> {
        self.block_on(async {
            let mut response = self.send(self.request(Method::GET, path).query(query)).await?;
            while let Some(chunk) = response.chunk().await? {
                out.write_all(&chunk)?;
            }
            Ok(())
        })
    }

    fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        self.block_on(async {
            let body = self.send(request).await?.bytes().await?;
            serde_json::from_slice(&body)
                .context("cannot read the daemon's answer; `gantry daemon stop` ends an old one")
        })
    }

    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.block_on(future)
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let base = self.server.as_ref().map_or("http://gantry", |server| &server.url);
        self.http.request(method, format!("{base}{path}"))
    }

    /// Sends a request that must reach the same owner as an earlier one, or none.
    pub async fn send_once(&self, request: RequestBuilder) -> Result<Response> {
        successful(request.send().await?).await
    }

    /// Sends a request, starting an owner or waiting for its turn as needed. An error status becomes a [`Failure`].
    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        if let Some(server) = &self.server {
            return server.send(request).await;
        }
        let mut wait = Wait::new();
        let mut dropped = 0;
        loop {
            let secret = self.owner.lock().as_ref().map(|owner| owner.secret.clone());
            let attempt = request.try_clone().expect("request bodies are in memory");
            let error = match attempt.header(BUILD_HEADER, secret.map_or_else(background::build_id, Ok)?).send().await {
                Ok(response) if response.status() == StatusCode::SERVICE_UNAVAILABLE => {
                    wait.pause(&complaint(response).await).await;
                    continue;
                }
                Ok(response) => return successful(response).await,
                Err(error) => error,
            };
            if error.is_connect() && self.start == Start::Never {
                return Err(NobodyListens.into());
            }
            if error.is_connect() && self.owner.lock().is_none() {
                let Some(lock) = self.home.try_lock()? else {
                    wait.pause(&format!("another process holds {}", self.home.root().display())).await;
                    continue;
                };
                self.start_owner(lock)?;
            }
            dropped += 1;
            if dropped > MAX_DROPPED_REQUESTS {
                return Err(error).with_context(|| format!("cannot reach {}", self.home.socket().display()));
            }
        }
    }

    fn start_owner(&self, lock: Lock) -> Result<()> {
        if self.start == Start::Daemon {
            return daemon::spawn(&self.home, lock);
        }
        let mut settings = Settings::from_env()?;
        settings.workers = self.workers.or(settings.workers);
        *self.owner.lock() = Some(Owner::start(&self.home, lock, &settings, self.inputs.clone())?);
        Ok(())
    }

    /// Lets others have the store, if this process holds it. The next request takes it again.
    pub async fn release(&self) {
        let owner = self.owner.lock().take();
        // Elsewhere, because this runtime has to close the connections that the owner waits for.
        if owner.is_some() {
            let _ = tokio::task::spawn_blocking(move || drop(owner)).await;
        }
    }
}

struct Wait {
    since: Instant,
    pause: Duration,
    announced: bool,
}

impl Wait {
    fn new() -> Self {
        Self { since: Instant::now(), pause: Duration::from_millis(1), announced: false }
    }

    async fn pause(&mut self, reason: &str) {
        if !self.announced && self.since.elapsed() > SILENT_WAIT {
            eprintln!("waiting: {reason}");
            self.announced = true;
        }
        tokio::time::sleep(self.pause).await;
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
    }
}

pub async fn successful(response: Response) -> Result<Response> {
    let exit = match response.status() {
        status if status.is_success() => return Ok(response),
        StatusCode::UNAUTHORIZED => {
            let hint = "set GANTRY_TOKEN to what `gantry token create` printed on the server";
            return Err(Failure::refused(complaint(response).await).hint(hint).into());
        }
        StatusCode::BAD_REQUEST => Exit::Usage,
        status if status.is_client_error() => Exit::Refused,
        _ => Exit::Infrastructure,
    };
    Err(Failure::new(exit, complaint(response).await).into())
}

async fn complaint(response: Response) -> String {
    let status = response.status();
    response.json::<ErrorBody>().await.map_or_else(|_| status.to_string(), |body| body.error)
}
