//! Outside compilation: passes that move the ops that XLA cannot run from a cluster to its host.

mod expand_head;
mod extract;
mod head_tail;
mod mark;

/// On a host op that runs once for each core, on that core's shard.
const MAP_MARK: &str = "_xla_map_outside_compilation";
