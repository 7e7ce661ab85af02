//! One shard's way through the cache and the workers, whatever its job is.

use std::sync::Arc;

use gantry_passes::shard::Outcome;
use gantry_schema::{CacheKey, EventKind, Failure, Section, ShardSpec, Status, Step};
use gantry_worker::Task;
use tokio::sync::oneshot;

use super::module::Module;
use crate::{
    cache::{Entry, Product},
    executor::Origin,
};

pub struct Order {
    pub stage: u32,
    pub step: Step,
    /// The function's name in this module.
    pub function: String,
    pub key: CacheKey,
    pub task: Task,
}

pub struct Delivery {
    pub entry: Arc<Entry>,
    /// Present when an embedded worker ran the job for this very order.
    pub parsed: Option<Outcome>,
}

/// `on_miss` runs beside the job, if the job runs.
pub async fn run(
    module: &Arc<Module>,
    Order { stage, step, function, key, task }: Order,
    on_miss: impl Future<Output = Result<(), Failure>> + Send + 'static,
) -> Result<Delivery, Failure> {
    let (build, shard, digest, label) = (&module.build, module.next_number(), key.digest, format!("@{function}"));
    let spec = ShardSpec { stage, step, function, partition: task.job.partition, key: Some(key) };
    module.emit(EventKind::ShardStarted { module: module.id, shard, spec });

    let (share, link, toolchains) = (build.share.clone(), build.link.clone(), build.tools.local.clone());
    let origin = Origin { share, link, toolchains, module: module.id, shard };
    let (keep_parsed, mut parsed) = oneshot::channel();
    let owner = module.clone();
    let execute = async move {
        let (done, ()) = tokio::try_join!(owner.build.services.executor.execute(task, origin), on_miss)?;
        owner.record_passes(stage, Some(shard), done.passes);
        let _ = keep_parsed.send(done.parsed);
        let bodies = done.outputs.into_iter().map(|whole| vec![whole]).collect();
        Ok(Product { meta: Vec::new(), bodies, refused: done.refused })
    };
    let (cache, entry) = build.cache.get_or_build(Section::Result, digest, label, execute).await;

    let succeeded = entry.as_ref().ok().filter(|entry| !entry.refused);
    let status = if succeeded.is_some() { Status::Succeeded } else { Status::Failed };
    let output = succeeded.and_then(|entry| entry.blobs.first().copied());
    module.emit(EventKind::ShardFinished { module: module.id, shard, status, cache, output });
    Ok(Delivery { entry: entry?, parsed: parsed.try_recv().ok().flatten() })
}
