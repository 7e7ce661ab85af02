//! The one way to a result: from the cache, else from identical work in flight, else by building it.

use std::sync::Arc;

use bytes::Bytes;
use gantry_schema::{BlobRef, CacheOutcome, Digest, Failure, SessionId};
use gantry_store::{Hit, Lease, Section, Store};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{errands::Errands, in_flight::InFlight};

/// How many threads one session may have at work in the store.
const THREADS: usize = 4;

/// A body as it was printed, with its large constants not copied.
pub type Pieces = Vec<Bytes>;

/// What a build leaves in the cache.
#[derive(Default)]
pub struct Product {
    /// Small data about the bodies.
    pub meta: Vec<u8>,
    pub bodies: Vec<Pieces>,
    /// It says why the input was refused, so sessions in flight may share it, but it is not kept.
    pub refused: bool,
}

pub struct Entry {
    pub meta: Vec<u8>,
    pub blobs: Vec<BlobRef>,
    /// One for each blob, except after [`Cache::peek`].
    pub bodies: Vec<Pieces>,
    pub refused: bool,
}

impl Entry {
    /// Empty if there is none, which no reader takes for a result.
    pub fn body(&self, index: usize) -> Bytes {
        match &self.pieces(index)[..] {
            [whole] => whole.clone(),
            pieces => pieces.concat().into(),
        }
    }

    pub fn pieces(&self, index: usize) -> Pieces {
        self.bodies.get(index).cloned().unwrap_or_default()
    }
}

/// How the result was come by, and the result.
pub type Answer = (CacheOutcome, Result<Arc<Entry>, Failure>);

/// A session's view of the cache. What it touches cannot be evicted while any copy of it lives.
#[derive(Clone)]
pub struct Cache {
    session: SessionId,
    lease: Arc<Leased>,
    in_flight: Arc<InFlight<Answer>>,
    errands: Arc<Errands<OwnedSemaphorePermit>>,
    threads: Arc<Semaphore>,
}

/// Ending a lease flushes and evicts, which must not hold up the actors' thread.
struct Leased(Option<Lease>);

impl Drop for Leased {
    fn drop(&mut self) {
        let lease = self.0.take();
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn_blocking(move || drop(lease));
        }
    }
}

impl Cache {
    pub fn new(store: &Store, session: SessionId, in_flight: Arc<InFlight<Answer>>) -> Self {
        let lease = Arc::new(Leased(Some(store.lease(session))));
        Self { session, lease, in_flight, errands: Arc::default(), threads: Arc::new(Semaphore::new(THREADS)) }
    }

    /// Finds an entry without reading its bodies.
    pub async fn peek(&self, section: Section, key: Digest) -> Result<Option<(CacheOutcome, Entry)>, Failure> {
        Ok(self.with_lease(move |lease| lease.peek(section, &key)).await?.map(from_hit))
    }

    /// Nothing, if it is gone or damaged.
    pub async fn body(&self, blob: BlobRef) -> Result<Option<Bytes>, Failure> {
        self.with_lease(move |lease| lease.body(&blob)).await
    }

    /// Keeps a body that the session's client has yet to fetch, even if another session built it.
    pub async fn hold(&self, blob: BlobRef, body: Pieces) -> Result<(), Failure> {
        self.with_lease(move |lease| lease.hold(&blob, &body)).await
    }

    pub async fn flush(&self) -> Result<(), Failure> {
        self.with_lease(Lease::flush).await
    }

    async fn get(&self, section: Section, key: Digest) -> Result<Option<(CacheOutcome, Entry)>, Failure> {
        Ok(self.with_lease(move |lease| lease.get(section, &key)).await?.map(from_hit))
    }

    /// `build` is polled only if no other session is building `key` and the cache lacks it. It goes on after this
    /// session is cancelled if another one awaits it, and they share its failure too. `label` is for people.
    pub async fn get_or_build(
        &self,
        section: Section,
        key: Digest,
        label: String,
        build: impl Future<Output = Result<Product, Failure>> + Send + 'static,
    ) -> Answer {
        let cache = self.clone();
        // The look-up is part of the flight, so that no flight can land between the two.
        let (leader, flight) = self.in_flight.join_or_lead(key, self.session, async move {
            match cache.get(section, key).await {
                Ok(Some((outcome, entry))) => (outcome, Ok(Arc::new(entry))),
                Ok(None) => (CacheOutcome::Miss, async { cache.put(section, key, label, build.await?).await }.await),
                Err(failure) => (CacheOutcome::Uncached, Err(failure)),
            }
        });
        match flight.await {
            (CacheOutcome::Miss, result) if leader.is_some() => (CacheOutcome::Shared { built_by: leader }, result),
            answer => answer,
        }
    }

    pub async fn put(
        &self,
        section: Section,
        key: Digest,
        label: String,
        product: Product,
    ) -> Result<Arc<Entry>, Failure> {
        let Product { meta, bodies, refused } = product;
        self.with_lease(move |lease| {
            let blobs = if refused { Vec::new() } else { lease.put(section, &key, &label, &meta, &bodies)? };
            Ok(Arc::new(Entry { meta, blobs, bodies, refused }))
        })
        .await
    }

    async fn with_lease<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Lease) -> gantry_store::Result<T> + Send + 'static,
    ) -> Result<T, Failure> {
        let lease = self.lease.0.clone().expect("only dropping takes the lease");
        let turn = async { self.threads.clone().acquire_owned().await.map_err(Failure::infrastructure) };
        self.errands.run(turn, move |_| work(&lease).map_err(Failure::infrastructure)).await
    }
}

fn from_hit(hit: Hit) -> (CacheOutcome, Entry) {
    let bodies = hit.bodies.into_iter().map(|whole| vec![whole]).collect();
    let entry = Entry { meta: hit.meta, blobs: hit.blobs, bodies, refused: false };
    (CacheOutcome::Hit { built_by: Some(hit.built_by) }, entry)
}
