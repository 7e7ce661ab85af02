//! Finds the training step whose ops the embedding API marked as its forward and backward pass.

use crate::prelude::*;

pub const MARK: &str = "_embedding_pipelining";
/// Far above any TPU system, and low enough that a value for each replica cannot exhaust memory.
const MAX_REPLICAS: usize = 1 << 16;

#[derive(Clone, Copy)]
pub struct Mark {
    pub op: OpId,
    pub forward: bool,
    /// The model asks not to be pipelined.
    pub sequential: bool,
}

/// The ops with a mark, in the order of MLIR's walk.
pub fn marks(ir: &Ir, module: OpId) -> Result<Vec<Mark>> {
    let name = ir.ident(MARK);
    let marked = ir.post_order(module).filter(|&op| op != module).filter_map(|op| Some((op, ir.attrs(op).find(name)?)));
    let read = |(op, value)| match ir.as_str(value) {
        Some(pass @ ("forward" | "backward" | "forward_sequential" | "backward_sequential")) => {
            Ok(Mark { op, forward: pass.starts_with("forward"), sequential: pass.ends_with("sequential") })
        }
        _ => Err(ir
            .error(op, format!("has the unknown `{MARK}` value {}", ir.attr_text(value)))
            .hint("use `forward`, `backward`, `forward_sequential` or `backward_sequential`")),
    };
    marked.map(read).collect()
}

/// The body of a training loop, with one replicated computation.
pub struct Step {
    pub function: OpId,
    pub body: BlockId,
    pub forward: Vec<OpId>,
    pub backward: Vec<OpId>,
    /// Its `TPUReplicateMetadata`, then its `TPUCompilationResult` if it has one. Each TPU stage gets a copy.
    pub preamble: Vec<OpId>,
    pub replicas: usize,
}

impl Step {
    /// Removes the marks. `None` if there are none.
    pub fn take(ir: &mut Ir, marks: &[Mark]) -> Result<Option<Step>> {
        let ops = |forward| marks.iter().filter(|mark| mark.forward == forward).map(|mark| mark.op).collect::<Vec<_>>();
        let (forward, backward) = (ops(true), ops(false));
        let Some(&first) = forward.first() else {
            let orphan =
                |&op| Err(ir.error(op, "belongs to an embedding's backward pass, but there is no forward pass"));
            return backward.first().map_or(Ok(None), orphan);
        };
        let (body, group) = (ir.block_of(first), group_of(ir, first));
        let conflict =
            |op, what: &str| ir.error(op, what).note(ir.loc(first), "the embedding's forward pass starts here");
        for &op in forward.iter().chain(&backward) {
            if ir.block_of(op) != body {
                return Err(conflict(op, "must be in the same block as the other embedding ops"));
            }
            if group_of(ir, op) != group {
                return Err(conflict(op, "must be in the same replicated computation as the other embedding ops"));
            }
        }
        let function = ir.block_owner(body);
        if ir.name(function) != func::Func || ir.child_blocks(function).count() != 1 {
            return Err(ir.error(first, "is an embedding op, so it must be directly in a function with one block"));
        }

        let mut preamble = Vec::new();
        for name in [tf::TPUReplicateMetadata, tf::TPUCompilationResult] {
            for (count, op) in ir.ops(body).filter(|&op| ir.name(op) == name).enumerate() {
                if count > 0 {
                    let message = format!("has embedding ops, so it can have only one `{}`", ir.name_text(op));
                    return Err(ir.error(function, message).note(ir.loc(op), "the second is here"));
                }
                if group_of(ir, op) != group {
                    return Err(conflict(op, "must describe the replicated computation of the embedding ops"));
                }
                preamble.push(op);
            }
        }
        let metadata = preamble.first().filter(|&&op| ir.name(op) == tf::TPUReplicateMetadata);
        let &metadata =
            metadata.ok_or_else(|| ir.error(function, "has embedding ops, but no `tf.TPUReplicateMetadata`"))?;
        let replicas = ir.int_attr(metadata, "num_replicas").and_then(|count| usize::try_from(count).ok());
        let replicas = replicas.filter(|count| (1..=MAX_REPLICAS).contains(count));
        let replicas = replicas.ok_or_else(|| ir.error(metadata, format!("needs 1 to {MAX_REPLICAS} replicas")))?;

        marks.iter().for_each(|mark| _ = ir.remove_attr(mark.op, MARK));
        Ok(Some(Step { function, body, forward, backward, preamble, replicas }))
    }
}

pub fn on_tpu(ir: &Ir, op: OpId) -> bool {
    ir.has_attr(op, names::REPLICATION_INFO)
}

/// The name of the replicated computation that `op` belongs to.
pub fn group_of(ir: &Ir, op: OpId) -> Option<Attr> {
    ir.attr(op, group_attr(ir, op))
}

/// Makes all the replicated ops of `function` one computation called `group`.
pub fn set_group(ir: &mut Ir, function: OpId, group: &str) {
    let group = ir.string(group);
    for op in ir.pre_order(function).filter(|&op| group_of(ir, op).is_some()).collect::<Vec<_>>() {
        ir.set_attr(op, group_attr(ir, op), group);
    }
}

fn group_attr(ir: &Ir, op: OpId) -> &'static str {
    if ir.name(op) == tf::TPUCompilationResult { names::COMPILATION_STATUS } else { names::REPLICATION_INFO }
}
