//! Runs one job on one partition.

mod diagnostic;
mod pieces;
mod timing;
mod toolchains;

use bytes::Bytes;
pub use gantry_ir::STACK_SIZE;
use gantry_passes::shard::{Body, Outcome, Weight};
use gantry_schema::{Failure, Job, PassRecord, Work};

pub use self::{
    diagnostic::{describe, describe_pipeline_error},
    pieces::{partition, tool_of, tool_task},
    timing::timed,
    toolchains::{Pool, Quota, Toolchains},
};

/// Changes with the sources of everything that decides a result, and is part of every cache key.
pub const FINGERPRINT: &str = env!("GANTRY_FINGERPRINT");

/// A job with its inputs at hand.
pub struct Task {
    pub job: Job,
    /// One for each of the job's inputs.
    pub inputs: Vec<Bytes>,
    /// Spares a worker in the coordinator's process from parsing the inputs.
    pub parsed: Option<Body>,
}

pub struct Done {
    pub outputs: Vec<Bytes>,
    /// The outputs say why the input was refused, so they may be passed on but not cached.
    pub refused: bool,
    pub passes: Vec<PassRecord>,
    /// Spares a coordinator in the worker's process from parsing the outputs.
    pub parsed: Option<Outcome>,
}

/// Runs a job that needs no toolchain. Needs a thread with [`STACK_SIZE`].
pub fn run(Task { job, inputs, parsed }: Task) -> Result<Done, Failure> {
    match (&job.work, &inputs[..]) {
        (Work::Passes { passes }, [function, surroundings, weights @ ..]) => {
            let weights = job.inputs.iter().skip(2).zip(weights);
            let weights: Vec<_> =
                weights.map(|(blob, hex)| Weight { digest: blob.digest.0, hex: hex.clone() }).collect();
            let decode = || Body::decode(function.clone(), surroundings.clone(), &weights, passes);
            Ok(run_passes(parsed.map_or_else(decode, Ok).map_err(Failure::infrastructure)?))
        }
        _ => Err(Failure::infrastructure("the job is not one of native passes with its inputs")),
    }
}

fn run_passes(body: Body) -> Done {
    let (mut outcome, passes) = timed(|runner| body.run(runner));
    Done { outputs: vec![outcome.encode()], refused: outcome.failed(), passes, parsed: Some(outcome) }
}
