//! Holds the store inside this process, by serving the same API as a daemon on a thread.

use std::{
    fs, io,
    path::PathBuf,
    thread::{self, JoinHandle},
};

use anyhow::Result;
use gantry_coordinator::{Config, LentInputs, Role, ToolchainSource};
use gantry_schema::StopRequest;
use tokio::sync::oneshot;

use crate::{
    daemon::Settings,
    home::{Home, Lock},
    memory,
};

pub struct Owner {
    /// Only requests that carry it may build here.
    pub secret: String,
    server: Option<(oneshot::Sender<()>, JoinHandle<io::Result<()>>)>,
    socket: PathBuf,
    _lock: Lock,
}

impl Owner {
    pub fn start(home: &Home, lock: Lock, settings: &Settings, inputs: LentInputs) -> Result<Self> {
        let store = settings.open_store(home, &lock)?;
        let listener = home.listen(&lock)?;
        let secret = uuid::Uuid::new_v4().to_string();
        let needed_cache = (!inputs.is_empty()).then(|| store.cache().clone());
        let config = Config {
            role: Role::InProcess { secret: secret.clone(), inputs },
            workers: settings.workers(),
            exporter: None,
            toolchains: ToolchainSource::Client,
            port: None,
            farm: None,
            trim_memory: memory::trim,
        };
        let (stop, dropped) = oneshot::channel();
        let stop_when_dropped = async move {
            let _ = dropped.await;
            StopRequest { now: true }
        };
        let thread = thread::Builder::new()
            .name("gantry-coordinator".into())
            .spawn(move || gantry_coordinator::serve(store, listener, config, stop_when_dropped))?;
        if let Some(cache) = needed_cache {
            // sled reserves 27 MB of tables, of which it uses a few pages.
            memory::with_small_pages(|| cache.warm_up());
        }
        Ok(Self { secret, server: Some((stop, thread)), socket: home.socket(), _lock: lock })
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.socket);
        if let Some((stop, thread)) = self.server.take() {
            drop(stop);
            if let Ok(Err(error)) = thread.join() {
                eprintln!("warning: the coordinator failed: {error}");
            }
        }
    }
}
