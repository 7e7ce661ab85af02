//! Turns each outlined cluster into a `tf.XlaLaunch`, which takes its resources after its other operands.

use crate::prelude::*;
use crate::support::cluster_func::program;

register!(
    Pass::module("tf-xla-rewrite", "Lowers each outlined cluster to a `tf.XlaLaunch`", run)
        .consumes_clusters()
        .differs("Reordered arguments keep their attributes, and a function that other ops call too is not reordered but refused.")
);

fn run(ir: &mut Ir, module: OpId, _: &mut PassContext) -> Result {
    let clusters = ir.find_all(module, tf_device::ClusterFunc);
    let unordered =
        |&&cluster: &&OpId| !ir.operands(cluster).is_sorted_by_key(|&operand| ir.is_resource(ir.ty(operand)));
    let reordered: IndexSet<OpId> =
        clusters.iter().filter(unordered).map(|&op| program(ir, op)).collect::<Result<_>>()?;
    if !reordered.is_empty() {
        check_no_other_callers(ir, module, &reordered)?;
    }
    for function in reordered {
        move_resources_last(ir, function);
    }
    for cluster in clusters {
        let (resources, values): (Vec<_>, Vec<_>) =
            ir.operands(cluster).iter().partition(|&&value| ir.is_resource(ir.ty(value)));
        let function = ir.attr(cluster, "func").expect("the verifier requires `func`");
        ir.retain_attrs(cluster, names::is_placement);
        ir.set_name(cluster, tf::XlaLaunch);
        ir.set_attr(cluster, "function", function);
        ir.set_attr(cluster, names::OPERAND_SEGMENTS, ir.segment_sizes(&[0, values.len(), resources.len()]));
        ir.set_operands(cluster, &[values, resources].concat());
    }
    Ok(())
}

fn check_no_other_callers(ir: &Ir, module: OpId, functions: &IndexSet<OpId>) -> Result {
    for op in ir.pre_order(module).filter(|&op| ir.name(op) != tf_device::ClusterFunc) {
        let mut shared = None;
        ir.for_each_reference(op, |name| {
            shared = shared.or(ir.lookup(op, name).filter(|callee| functions.contains(callee)))
        });
        if let Some(function) = shared {
            let message =
                format!("shares `@{}` with a cluster that must reorder its arguments", ir.function_name(function));
            return Err(ir.error(op, message).hint("run `tf-guarantee-all-funcs-one-use` first"));
        }
    }
    Ok(())
}

fn move_resources_last(ir: &mut Ir, function: OpId) {
    let body = ir.body(function);
    let mut args: Vec<_> = ir.args(body).iter().copied().zip(ir.port_attrs(function, Side::Args)).collect();
    args.sort_by_key(|&(arg, _)| ir.is_resource(ir.ty(arg)));
    let (args, attrs): (Vec<_>, Vec<_>) = args.into_iter().unzip();
    ir.select_args(body, &args);
    ir.sync_signature(function);
    ir.set_port_attrs(function, Side::Args, attrs);
}
