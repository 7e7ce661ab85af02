//! The operands of `tf_device.replicate`: `n` for each replicated argument, then one for each packed argument.

use crate::prelude::*;

/// A view of one replicate op. Make a new one after changing its inputs.
#[derive(Clone, Copy)]
pub struct Replicate {
    pub op: OpId,
    pub body: BlockId,
    pub replicas: usize,
    /// How many of the body's arguments, from the first, differ by replica.
    pub replicated_args: usize,
}

impl Replicate {
    /// `None` if `op` is not a replicate.
    pub fn of(ir: &Ir, op: OpId) -> Option<Replicate> {
        if ir.name(op) != tf_device::Replicate {
            return None;
        }
        let replicas = ir.int_attr(op, "n")? as usize;
        let replicated_args = *ir.ints_attr(op, names::OPERAND_SEGMENTS)?.first()? as usize / replicas;
        Some(Replicate { op, body: ir.body(op), replicas, replicated_args })
    }

    /// The replicates in `root`, inner ones first.
    pub fn all_in(ir: &Ir, root: OpId) -> Vec<Replicate> {
        ir.post_order(root).filter_map(|op| Replicate::of(ir, op)).collect()
    }

    /// The nearest replicate around `op`.
    pub fn around(ir: &Ir, op: OpId) -> Option<Replicate> {
        Replicate::of(ir, ir.enclosing(op, tf_device::Replicate)?)
    }

    /// The device that `alias`, a string, stands for in each replica.
    pub fn devices(self, ir: &Ir, alias: Attr) -> Option<&[Attr]> {
        ir.as_array(ir.as_dict(ir.attr(self.op, "devices")?)?.get(ir, ir.as_str(alias)?)?)
    }

    /// Creates a replicate with no inputs, no results and an empty body.
    pub fn create(ir: &mut Ir, at: Point, loc: Loc, replicas: usize) -> Replicate {
        let new = NewOp::new(tf_device::Replicate, loc).regions(1).attr("n", ir.int(replicas as i64, Type::I32));
        let op = ir.create(at, new.attr(names::OPERAND_SEGMENTS, ir.segment_sizes(&[0, 0])));
        Replicate { op, body: ir.body(op), replicas, replicated_args: 0 }
    }

    /// The operands behind argument number `arg`: one for each replica, or one for all.
    pub fn inputs(self, ir: &Ir, arg: usize) -> &[ValueId] {
        match arg.checked_sub(self.replicated_args) {
            None => &ir.operands(self.op)[arg * self.replicas..][..self.replicas],
            Some(packed) => &ir.operands(self.op)[self.replicated_args * self.replicas + packed..][..1],
        }
    }

    /// What argument number `arg` is in one replica.
    pub fn input(self, ir: &Ir, arg: usize, replica: usize) -> ValueId {
        let inputs = self.inputs(ir, arg);
        inputs[replica % inputs.len()]
    }

    /// Each argument with its operands, for editing and [`set_inputs`](Self::set_inputs).
    pub fn all_inputs(self, ir: &Ir) -> Vec<(ValueId, Vec<ValueId>)> {
        ir.args(self.body).iter().enumerate().map(|(index, &arg)| (arg, self.inputs(ir, index).to_vec())).collect()
    }

    /// Gives the body exactly these of its arguments, each with its operands; one operand means packed.
    /// Packed arguments move after the others, and each kind keeps its order. Add new ones with `push_arg` first.
    pub fn set_inputs(&mut self, ir: &mut Ir, mut inputs: Vec<(ValueId, Vec<ValueId>)>) {
        inputs.sort_by_key(|(_, operands)| operands.len() == 1);
        self.replicated_args = inputs.partition_point(|(_, operands)| operands.len() != 1);
        let sizes = [self.replicated_args * self.replicas, inputs.len() - self.replicated_args];
        let (args, operands): (Vec<_>, Vec<_>) = inputs.into_iter().unzip();
        ir.select_args(self.body, &args);
        ir.set_operands(self.op, &operands.concat());
        ir.set_attr(self.op, names::OPERAND_SEGMENTS, ir.segment_sizes(&sizes));
    }
}
