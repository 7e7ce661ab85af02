//! What a worker is asked to do.

use serde::{Deserialize, Serialize};

use crate::{BlobRef, InputFormat, Partition, Target, Toolchain};

/// All that decides a result, given the worker's own code. It names no session, file or function, so one result
/// serves everyone who asks for the same job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub partition: Partition,
    pub work: Work,
    pub inputs: Vec<BlobRef>,
    /// What the worker must have, exactly. Native passes need none.
    pub toolchain: Option<Toolchain>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    /// Runs native function passes. The inputs are a shard's function, its surroundings and its weights.
    Passes { passes: String },
    /// Runs a toolchain's passes on a module in generic form.
    ToolPasses { passes: Vec<ToolPass> },
    /// Turns the input into MLIR text.
    Import { format: InputFormat },
    /// Turns a device program into StableHLO and its signature.
    Lower { target: Target },
    /// Turns StableHLO into a serialized XLA executable.
    Compile { replicas: u32, cores: u32 },
}

/// Kept in parts, so that a worker can check each against its own list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolPass {
    pub name: String,
    pub options: Vec<(String, String)>,
    /// Runs on each function rather than on the module.
    pub nested: bool,
}
