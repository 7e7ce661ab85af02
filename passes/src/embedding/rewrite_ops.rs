//! Turns the ops that exchange activations and gradients with TPU embeddings into the forms that XLA compiles, which
//! share deduplication data.

use crate::prelude::*;

register!(Pass::function(
    "tf-rewrite-tpu-embedding-ops",
    "Gives embedding receive and send ops their XLA form and deduplication data",
    run
));

fn run(ir: &mut Ir, function: OpId, _: &mut PassContext) -> Result {
    let mut regions = IndexMap::<RegionId, [Option<OpId>; 2]>::default();
    for op in ir.pre_order(function) {
        let role = match ir.name(op) {
            tf::RecvTPUEmbeddingActivations => 0,
            tf::SendTPUEmbeddingGradients => 1,
            _ => continue,
        };
        if let Some(first) = regions.entry(ir.region_of(ir.block_of(op))).or_default()[role].replace(op) {
            return Err(ir.error(op, "can appear only once in a region").note(ir.loc(first), "the first is here"));
        }
    }

    for (region, [receive, send]) in regions {
        let Some(first) = receive.or(send) else { continue };
        let data = NewOp::new(tf::XlaRecvTPUEmbeddingDeduplicationData, ir.loc(first))
            .results(&[ir.tensor(&[], Type::VARIANT)])
            .attr("config", ir.attr(first, "config").unwrap_or(Attr::EMPTY_STRING));
        let data = ir.create_value(ir.start(ir.blocks(region)[0]), data);
        if let Some(receive) = receive {
            ir.set_name(receive, tf::XlaRecvTPUEmbeddingActivations);
            ir.push_operand(receive, data);
        }
        if let Some(send) = send {
            let [gradients, rates] = ["inputs", "learning_rates"].map(|port| ir.named_operands(send, port).len());
            ir.set_name(send, tf::XlaSendTPUEmbeddingGradients);
            ir.set_attr(send, names::OPERAND_SEGMENTS, ir.segment_sizes(&[gradients, rates, 1]));
            ir.push_operand(send, data);
        }
    }
    Ok(())
}
