//! Ops that gather from, scatter into or advance one variable.

use super::formula::{Formula, Rule};
use crate::prelude::*;
use crate::simplify::rewriter::Rewriter;
use crate::support::build::constant_ints;

pub fn rule(name: OpName) -> Option<Rule> {
    Some(match name {
        tf::AssignAddVariableOp => |f| f.operands().map(|[var, amount]| var.increase(amount)),
        tf::AssignSubVariableOp => |f| f.operands().map(|[var, amount]| var.decrease(amount)),
        tf::ResourceGather => gather,
        tf::ResourceScatterAdd => |f| scatter(f, tf::TensorScatterAdd),
        tf::ResourceScatterUpdate => |f| scatter(f, tf::TensorScatterUpdate),
        tf::RngReadAndSkip => skip_random_numbers,
        tf::VariableShape => |f| {
            let [var] = f.operands()?;
            f.returns(f.emit(tf::Shape, &[var.read_as(var.held()?)], f.result_type(), &[]))
        },
        _ => return None,
    })
}

fn gather(f: &Formula) -> Option<()> {
    let ([var, indices], ty) = (f.operands()?, f.result_type());
    let batch = f.ask(|ir, op| ir.int_attr(op, "batch_dims")).unwrap_or(0);
    // A negative count is from the end of the indices, but a negative axis would be from the end of the variable.
    let axis = if batch < 0 { batch + f.ask(|ir, _| ir.rank(indices.ty()))? as i64 } else { batch };
    let mut attrs = vec![("batch_dims", f.ask(|ir, _| ir.int(axis, Type::I64)))];
    attrs
        .extend(f.ask(|ir, op| ir.attr(op, names::OUTSIDE_COMPILATION)).map(|mark| (names::OUTSIDE_COMPILATION, mark)));
    let operands = [var.read_as(f.ask(|ir, _| ir.element(ty))), indices, f.constant(&[], Type::I64, &[axis])];
    f.returns(f.emit(tf::GatherV2, &operands, ty, &attrs))
}

fn scatter(f: &Formula, name: OpName) -> Option<()> {
    let [var, rows, updates] = f.operands()?;
    let old = var.read(updates);
    let ty =
        f.ask(|ir, _| ir.tensor_of(ir.shape(rows.ty()).map(|shape| [shape, &[1]].concat()).as_deref(), rows.element()));
    let indices = f.emit(tf::ExpandDims, &[rows, f.number(-1, rows)], ty, &[]);
    var.assign(f.emit(name, &[old, indices, updates], old.ty(), &[("bad_indices_policy", Attr::EMPTY_STRING)]));
    Some(())
}

/// A generator's state is a counter, low word first, and then a key. Each number skipped adds 256 to the counter.
/// The result is the old state, padded to the size of the largest.
fn skip_random_numbers(f: &Formula) -> Option<()> {
    const LARGEST_STATE: i64 = 3;
    let [var, algorithm, delta] = f.operands()?;
    let size = match f.ask(|ir, _| constant_ints(ir, algorithm.value))?[..] {
        // Philox, which is also what a device that is left to choose counts for.
        [1 | 3] => LARGEST_STATE,
        // ThreeFry.
        [2] => 2,
        _ => return None,
    };
    let words = |shape: &[i64], element| f.ask(|ir, _| ir.tensor(shape, element));
    if var.held()? != words(&[size], Type::I64) || f.result_type() != words(&[LARGEST_STATE], Type::I64) {
        return None;
    }
    let unsigned = f.ask(|ir, _| ir.int_type(64, gantry_ir::Signedness::Unsigned));
    let (word, unsigned_word) = (words(&[], Type::I64), words(&[], unsigned));
    let axis = [("axis", f.ask(|ir, _| ir.int(0, Type::I64)))];

    let old = var.read_as(Type::I64);
    let mut state = f.emit_all(tf::Unpack, &[old], &vec![word; size as usize], &axis);
    let mut carry = f.emit(tf::Mul, &[f.constant(&[], unsigned, &[256]), delta], unsigned_word, &[]);
    let (zero, one) = (f.number(0, carry), f.number(1, carry));
    for counter in &mut state[..size as usize - 1] {
        let before = counter.cast(unsigned_word);
        let after = before + carry;
        *counter = after.cast(word);
        carry = after.with(tf::Less, before).select(one, zero);
    }
    var.assign(f.emit(tf::Pack, &state, old.ty(), &axis));
    f.returns(f.emit(tf::Pad, &[old, f.constant(&[1, 2], Type::I64, &[0, LARGEST_STATE - size])], f.result_type(), &[]))
}

/// XLA orders collectives itself, and the token, being a resource, could not be lifted.
pub fn drop_ordering_token(rw: &mut Rewriter, op: OpId) -> Option<()> {
    (rw.ir.operands(op).len() == 5).then_some(())?;
    let defaults = [
        ("communication_hint", rw.ir.string("auto")),
        ("is_stateless", Attr::FALSE),
        ("max_subdivs_per_device", rw.ir.int(-1, Type::I64)),
        ("timeout_seconds", rw.ir.float(0.0, Type::F32)),
    ];
    for (name, default) in defaults {
        rw.ir.set_attr(op, name, rw.ir.attr(op, name).unwrap_or(default));
    }
    rw.ir.retain_attrs(op, |name| tf::CollectiveReduceV2.declares(name));
    rw.retain_operands(op, |index, _| index < 4);
    Some(())
}
