//! Families of ops that several passes treat alike.

use crate::prelude::*;

/// Whether `op` is a function from which the runtime starts.
pub fn is_entry_function(ir: &Ir, op: OpId) -> bool {
    ir.name(op) == func::Func
        && (ir.has_attr(op, "tf.entry_function") || ir.has_attr(op, "tf_saved_model.initializer_type"))
}

/// Whether the `jit` bridge looks for calls in the functions that such an op names.
pub fn leads_to_calls(name: OpName) -> bool {
    (name.has(Trait::Call) && name != tf::RemoteCall)
        || matches!(name, tf::If | tf::While | tf::BatchFunction | func::Constant)
}

pub fn is_embedding_enqueue(name: OpName) -> bool {
    matches!(
        name,
        tf::EnqueueTPUEmbeddingArbitraryTensorBatch
            | tf::EnqueueTPUEmbeddingRaggedTensorBatch
            | tf::EnqueueTPUEmbeddingSparseTensorBatch
    )
}
