//! A function stage as shards: each is keyed, then found in the cache or run by a worker, and all are merged.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use gantry_ir::Ir;
use gantry_passes::shard::{self, Outcome, Shard, Slot, Weight};
use gantry_schema::{BlobRef, CacheKey, Digest, Failure, Job, Section, Step, Work};
use gantry_worker::{FINGERPRINT, Task, partition};

use super::{
    job::{self, Delivery, Order},
    module::Module,
    transform::refusal,
};
use crate::cache::Product;

pub struct Finished {
    slot: Slot,
    delivery: Delivery,
}

/// The results are in the order of `shards`, whoever ran them and whenever.
pub async fn run(module: &Arc<Module>, stage: u32, shards: Vec<Shard>) -> Result<Vec<Finished>, Failure> {
    let runs = shards.into_iter().enumerate().map(|(position, shard)| run_one(module, stage, position, shard));
    let mut finished: Vec<_> = stream::iter(runs).buffer_unordered(module.build.open_shards()).try_collect().await?;
    finished.sort_by_key(|(position, _)| *position);
    Ok(finished.into_iter().map(|(_, finished)| finished).collect())
}

async fn run_one(
    module: &Arc<Module>,
    stage: u32,
    position: usize,
    shard: Shard,
) -> Result<(usize, Finished), Failure> {
    let function = BlobRef { digest: Digest(shard.digest), size: shard.function.len() as u64 };
    let surroundings = BlobRef::of(&shard.surroundings);
    let key = CacheKey::builder("shard")
        .part("function", function.digest)
        .part("callees", Digest(shard.callees_digest))
        .part("passes", &shard.passes)
        .part("module attributes or callee signatures", surroundings.digest)
        .part("gantry build", FINGERPRINT)
        .finish();

    let (cache, label) = (module.build.cache.clone(), format!("@{}", shard.name));
    let text = Product { bodies: vec![vec![shard.function.clone()]], ..Product::default() };
    let keep_function = async move { cache.put(Section::Function, function.digest, label, text).await.map(drop) };

    let work = Work::Passes { passes: shard.passes };
    let (mut blobs, mut inputs) = (vec![function, surroundings], vec![shard.function, shard.surroundings]);
    for Weight { digest, hex } in shard.weights {
        blobs.push(BlobRef { digest: Digest(digest), size: hex.len() as u64 });
        inputs.push(hex);
    }
    let job = Job { partition: partition(shard.partition), work, inputs: blobs, toolchain: None };
    let task = Task { job, inputs, parsed: Some(shard.body) };
    let order = Order { stage, step: Step::Passes, function: shard.name, key, task };
    Ok((position, Finished { slot: shard.slot, delivery: job::run(module, order, keep_function).await? }))
}

pub fn merge(ir: &mut Ir, finished: Vec<Finished>, warnings: &mut Vec<gantry_ir::Diagnostic>) -> Result<(), Failure> {
    for Finished { slot, delivery: Delivery { entry, parsed } } in finished {
        let decode = || Outcome::decode(ir, entry.body(0));
        let outcome = parsed.map_or_else(decode, Ok).map_err(Failure::infrastructure)?;
        shard::merge(ir, &slot, &outcome, warnings).map_err(|error| refusal(ir.report(&error)))?;
    }
    Ok(())
}
