//! Shape inference: refines the types of values from the types and constants that flow into them.
//!
//! `driver` sweeps each function until it is stable, `calls` and `control_flow` carry types across functions and
//! regions, and `rules` holds what each op does to a shape.

mod calls;
mod constants;
mod control_flow;
mod datasets;
mod driver;
mod handles;
mod host;
mod rules;
mod table;
mod types;

use gantry_ir::{DYNAMIC, TypeData};

use self::driver::Inference;
use crate::prelude::*;

register!(
    Pass::module("tf-shape-inference", "Refines tensor shapes across the whole module", run)
        .options(&[
            PassOption::number("max-iterations", "10", "How often to sweep a function before giving up"),
            PassOption::text("input-arg-shapes", "", "Shapes for the arguments of `@main`, such as `8,128:8`"),
            PassOption::flag("enable-stablehlo-propagation", false, "Refused for a module with `tf.XlaCallModule`"),
        ])
        .differs(
            "Leaves the results of `tf.XlaCallModule` as they are, with a warning, since it cannot read StableHLO. \
             An op without a rule, or one whose shape depends on a constant that only TensorFlow's kernels can \
             compute, keeps its types. Recursive calls are not followed, and a few types that TensorFlow gets wrong \
             are right."
        )
);

fn run(ir: &mut Ir, module: OpId, cx: &mut PassContext) -> Result {
    // As in TensorFlow, a module that does not say which version produced it is left alone.
    let versions = ir.attr(module, names::VERSIONS).and_then(|versions| ir.as_dict(versions));
    if versions.and_then(|versions| ir.as_int(versions.get(ir, "producer")?)).is_none() {
        return Ok(());
    }
    if cx.flag("enable-stablehlo-propagation")
        && let Some(&call) = ir.find_all(module, tf::XlaCallModule).first()
    {
        let error = ir.error(call, "holds a StableHLO module, which shapes cannot be propagated into");
        return Err(error.hint("leave out `enable-stablehlo-propagation`"));
    }
    let max_sweeps = cx.number("max-iterations");
    let main = ir.lookup(module, ir.ident("main")).filter(|&op| ir.name(op) == func::Func && ir.has_body(op));
    let mut warnings = IndexMap::default();
    if let shapes @ [_, ..] = cx.text("input-arg-shapes").as_bytes() {
        let main = main.ok_or_else(|| ir.error(module, "has no function `@main` to give `input-arg-shapes` to"))?;
        let types = argument_types(ir, main, &String::from_utf8_lossy(shapes))?;
        if types != ir.signature(main).0 {
            Inference::new(ir, max_sweeps, &mut warnings).specialize(main, &types)?;
        }
    }
    Inference::new(ir, max_sweeps, &mut warnings).run(module, main)?;
    warnings.into_values().for_each(|warning| cx.warn(warning));
    Ok(())
}

/// The types of the arguments of `main`, with the shapes that `text` lists.
fn argument_types(ir: &Ir, main: OpId, text: &str) -> Result<Vec<Type>> {
    let refuse = |why: String| ir.error(main, format!("cannot take `input-arg-shapes`: {why}"));
    let (args, shapes) = (ir.signature(main).0, text.split(':'));
    if shapes.clone().count() != args.len() {
        return Err(refuse(format!("{} shapes are given, and it needs {}", shapes.count(), args.len())));
    }
    let size = |size: &str| if size == "?" { Some(DYNAMIC) } else { size.parse().ok().filter(|&size| size >= DYNAMIC) };
    let reshape = |(index, (&ty, text)): (usize, (&Type, &str))| {
        let shape: Option<Vec<i64>> =
            text.split(',').map(str::trim).filter(|size| !size.is_empty()).map(size).collect();
        let shape = shape.ok_or_else(|| refuse(format!("`{text}` is not a list of sizes")))?;
        match ir.type_data(ty) {
            TypeData::Tensor { shape: Some(old), .. } if old.len() != shape.len() => {
                Err(refuse(format!("argument {index} has rank {}, but `{text}` has rank {}", old.len(), shape.len())))
            }
            TypeData::Tensor { element, encoding: None, .. } => Ok(ir.tensor(&shape, *element)),
            _ => Err(refuse(format!("argument {index} is not a plain tensor"))),
        }
    };
    args.iter().zip(shapes).enumerate().map(reshape).collect()
}
