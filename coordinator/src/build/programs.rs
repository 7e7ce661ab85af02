//! Lowers and compiles a module's device programs, and describes the results in a manifest.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::try_join_all;
use gantry_passes::shard::DeviceProgram;
use gantry_schema::{
    BlobRef, CacheKey, CacheOutcome, Diagnostic, Digest, Emit, EventKind, Failure, Fingerprint, KeyBuilder, Partition,
    SessionId, ShardSpec, Status, Step, Target, Tool, Work,
};
use gantry_worker::Task;
use serde::{Deserialize, Serialize};

use super::{
    job::{self, Order},
    module::Module,
    tool_passes::about,
};
use crate::cache::{Entry, Pieces};

const MAX_FILE_STEM: usize = 120;

/// A program as the manifest lists it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Listing {
    name: String,
    partition: Partition,
    digest: Digest,
    replicas: u32,
    cores: u32,
    signature: Signature,
    stablehlo: Output,
    executable: Option<Output>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Signature {
    arguments: Vec<String>,
    results: Vec<String>,
    /// For each result, its position among those of the outlined function. The arguments are in that function's order.
    #[serde(default)]
    outlined_results: Vec<usize>,
    /// Whether the program sends to or receives from the host.
    host_transfers: bool,
}

#[derive(Clone, Serialize, Deserialize)]
struct Output {
    /// Beside the manifest. Absent if it was not asked for.
    file: Option<String>,
    #[serde(flatten)]
    blob: BlobRef,
    toolchain: Fingerprint,
}

/// What is kept with a module about its programs.
#[derive(Default, Serialize, Deserialize)]
pub struct Emitted {
    listings: Vec<Listing>,
    /// The jobs behind them, which a hit on the module reports as cached.
    jobs: Vec<(ShardSpec, BlobRef)>,
}

/// Each program comes with its digest. Returns the bodies in the order of [`Emitted::files`].
pub async fn run(
    module: &Arc<Module>,
    programs: Vec<(Digest, DeviceProgram)>,
) -> Result<(Emitted, Vec<Pieces>), Failure> {
    let stage = module.start_stage("device programs");
    let mut stems: Vec<String> = Vec::new();
    for (_, program) in &programs {
        let plain = program.name.chars().map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' });
        let stem: String = plain.take(MAX_FILE_STEM).collect();
        stems.push(if stems.contains(&stem) { format!("{stem}.{}", stems.len()) } else { stem });
    }
    let runs = programs.into_iter().zip(stems).map(|((digest, program), stem)| {
        let job =
            Program { module, stage, partition: gantry_worker::partition(program.partition), program, digest, stem };
        async move { job.build().await.map_err(|failure| about(&job.program.name, failure)) }
    });
    let (mut emitted, mut bodies) = (Emitted::default(), Vec::new());
    for (listing, made) in try_join_all(runs.collect::<Vec<_>>()).await? {
        emitted.listings.push(listing);
        for Made { spec, output, entry } in made {
            bodies.extend(output.file.map(|_| entry.pieces(0)));
            emitted.jobs.push((spec, output.blob));
        }
    }
    module.finish_stage(stage);
    Ok((emitted, bodies))
}

struct Program<'a> {
    module: &'a Arc<Module>,
    stage: u32,
    program: DeviceProgram,
    digest: Digest,
    partition: Partition,
    stem: String,
}

struct Made {
    spec: ShardSpec,
    output: Output,
    entry: Arc<Entry>,
}

impl Program<'_> {
    async fn build(&self) -> Result<(Listing, Vec<Made>), Failure> {
        let (build, program) = (&self.module.build, &self.program);
        let (target, digest, replicas, cores) = (build.target, self.digest, program.replicas, program.cores);
        let key = CacheKey::builder("lower").part("device program", digest).part("target", target);
        let file = build.emit.contains(&Emit::StableHlo).then(|| format!("{}.stablehlo.mlir", self.stem));
        let lowered =
            self.job(Tool::TensorFlow, Work::Lower { target }, key, program.text.concat().into(), file).await?;
        let mut signature: Signature =
            serde_json::from_slice(&lowered.entry.body(1)).map_err(Failure::infrastructure)?;
        signature.outlined_results.clone_from(&program.results);

        let mut compiled = None;
        if build.emit.contains(&Emit::Executable) {
            if signature.host_transfers && target == Target::Cpu {
                let message = "the program exchanges data with the host while it runs, which XLA cannot do on a CPU";
                let hint =
                    "move the outside-compiled ops out of the cluster, or use --emit stablehlo or another --target";
                return Err(Failure::refused(Diagnostic::error(message).with_hint(hint)));
            }
            let key = CacheKey::builder("compile").part("StableHLO", lowered.output.blob.digest);
            let key = key.part("compile options", format!("{target}, {replicas} replicas of {cores} cores"));
            let (work, file) = (Work::Compile { replicas, cores }, format!("{}.{target}.xla", self.stem));
            compiled = Some(self.job(Tool::Xla(target), work, key, lowered.entry.body(0), Some(file)).await?);
        }
        let (stablehlo, executable) = (lowered.output.clone(), compiled.as_ref().map(|made| made.output.clone()));
        let (name, partition) = (program.name.clone(), self.partition);
        let listing = Listing { name, partition, digest, replicas, cores, signature, stablehlo, executable };
        Ok((listing, [lowered].into_iter().chain(compiled).collect()))
    }

    async fn job(
        &self,
        tool: Tool,
        work: Work,
        key: KeyBuilder,
        input: Bytes,
        file: Option<String>,
    ) -> Result<Made, Failure> {
        let (stage, partition, function) = (self.stage, self.partition, self.program.name.clone());
        let step = if tool == Tool::TensorFlow { Step::Lower } else { Step::Compile };
        let toolchain = self.module.build.tools.toolchain(tool, partition).await?;
        let (fingerprint, key) =
            (toolchain.fingerprint.clone(), toolchain.fingerprint.add_to(key, &toolchain.tool).finish());
        let spec = ShardSpec { stage, step, function: function.clone(), partition, key: Some(key.clone()) };
        let order = Order { stage, step, function, key, task: Task::for_toolchain(toolchain, partition, work, input) };
        let entry = job::run(self.module, order, async { Ok(()) }).await?.entry;
        let blob = *entry.blobs.first().ok_or_else(|| Failure::infrastructure("the job has no output"))?;
        Ok(Made { spec, output: Output { file, blob, toolchain: fingerprint }, entry })
    }
}

impl Emitted {
    pub fn files(&self) -> impl Iterator<Item = &str> {
        let outputs =
            self.listings.iter().flat_map(|listing| [&listing.stablehlo].into_iter().chain(&listing.executable));
        outputs.filter_map(|output| output.file.as_deref())
    }

    pub fn manifest(&self, module: &Module) -> Result<Bytes, Failure> {
        #[derive(Serialize)]
        struct Manifest<'a> {
            session: SessionId,
            input: &'a str,
            target: Target,
            programs: &'a [Listing],
        }
        let (session, target) = (module.build.share.session, module.build.target);
        let manifest = Manifest { session, input: &module.request.name, target, programs: &self.listings };
        Ok((serde_json::to_string_pretty(&manifest).map_err(Failure::infrastructure)? + "\n").into())
    }

    pub fn report_cached(&self, owner: &Module, cache: CacheOutcome) {
        let (module, stage) = (owner.id, owner.start_stage("device programs"));
        for (spec, output) in &self.jobs {
            let shard = owner.next_number();
            owner.emit(EventKind::ShardStarted { module, shard, spec: ShardSpec { stage, ..spec.clone() } });
            owner.emit(EventKind::ShardFinished {
                module,
                shard,
                status: Status::Succeeded,
                cache,
                output: Some(*output),
            });
        }
        owner.finish_stage(stage);
    }
}
