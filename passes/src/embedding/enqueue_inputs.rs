//! Tells each embedding layer's enqueue op whether it is training, which it is if the layer sends gradients.

use crate::prelude::*;
use crate::support::build;
use crate::support::families::is_embedding_enqueue;

const LAYER: &str = "_tpu_embedding_layer";

register!(Pass::function(
    "tf-tpu-update-embedding-enqueue-op-inputs",
    "Sets the mode of embedding enqueue ops to `train` or `inference`",
    run
));

fn run(ir: &mut Ir, function: OpId, _: &mut PassContext) -> Result {
    let [mut enqueues, mut receives, mut sends] = <[IndexMap<Attr, OpId>; 3]>::default();
    for op in ir.post_order(function) {
        let by_layer = match ir.name(op) {
            name if is_embedding_enqueue(name) => &mut enqueues,
            tf::RecvTPUEmbeddingActivations => &mut receives,
            tf::SendTPUEmbeddingGradients => &mut sends,
            _ => continue,
        };
        let layer = ir.string_attr(op, LAYER);
        if let Some(first) = layer.and_then(|layer| by_layer.insert(layer, op)) {
            return Err(ir
                .error(op, "is the second op of its kind in one embedding layer")
                .note(ir.loc(first), "the first is here")
                .hint(format!("give each layer its own `{LAYER}`")));
        }
    }
    if enqueues.len() != receives.len() {
        let (enqueued, received) = (enqueues.len(), receives.len());
        return Err(
            ir.error(function, format!("enqueues for {enqueued} embedding layers, but receives from {received}"))
        );
    }
    if let Some((_, &enqueue)) = enqueues.iter().find(|&(layer, _)| !receives.contains_key(layer)) {
        return Err(ir.error(enqueue, "has no `tf.RecvTPUEmbeddingActivations` in its embedding layer"));
    }

    for &op in enqueues.values().chain(receives.values()).chain(sends.values()) {
        ir.remove_attr(op, LAYER);
    }
    for (layer, enqueue) in enqueues {
        let mode = if sends.contains_key(&layer) { "train" } else { "inference" };
        let mode = build::string_constant(ir, Point::Before(enqueue), ir.loc(enqueue), &[], mode);
        if let Some((constant, host)) = ir.defining_op(mode).zip(ir.attr(enqueue, names::OUTSIDE_COMPILATION)) {
            ir.set_attr(constant, names::OUTSIDE_COMPILATION, host);
        }
        ir.set_operand(enqueue, ir.operands(enqueue).len() - 1, mode);
    }
    Ok(())
}
