//! Spells out a compiled `ReduceDataset` as a loop on the host that calls the reducer for each element, so that only
//! the call goes to the device.

use crate::prelude::*;
use crate::support::build;
use crate::support::control_flow::DEFAULT_PARALLEL_ITERATIONS;

register!(
    Pass::function(
        "tf-decompose-reduce-dataset",
        "Turns each compiled `ReduceDataset` into a loop over an iterator",
        run
    )
    .differs("A function without a body is skipped, where TensorFlow refuses it.")
);

fn run(ir: &mut Ir, function: OpId, _: &mut PassContext) -> Result {
    if ir.child_blocks(function).count() != 1 {
        return Err(ir.error(function, "has several blocks, but datasets are decomposed only in functions with one"));
    }
    for op in ir.find_all(function, tf::ReduceDataset) {
        if ir.str_attr(op, names::COMPILE_DEVICE_TYPE).is_some() {
            let reduction = Reduction::of(ir, op).ok_or_else(|| {
                ir.error(
                    op,
                    "needs a function that takes its state, an element and its other arguments, and returns the state",
                )
            })?;
            reduction.decompose(ir);
        }
    }
    Ok(())
}

struct Reduction {
    op: OpId,
    loc: Loc,
    reducer: OpId,
    state_count: usize,
    /// The types of one element's components.
    element: Vec<Type>,
}

impl Reduction {
    fn of(ir: &Ir, op: OpId) -> Option<Reduction> {
        let reducer = ir.callee(op, "f")?;
        let (state_count, other_count) = (ir.array_attr(op, "Tstate")?.len(), ir.array_attr(op, "Targuments")?.len());
        let (args, results) = ir.signature(reducer);
        let element = args.get(state_count..args.len().checked_sub(other_count)?)?.to_vec();
        let fits = !element.is_empty()
            && ir.operand_types(op)[1..] == [&args[..state_count], &args[args.len() - other_count..]].concat()
            && ir.results(op).len() == state_count
            && results.len() == state_count;
        fits.then_some(Reduction { op, loc: ir.loc(op), reducer, state_count, element })
    }

    /// The loop carries whether there was an element, then the state, then the other arguments.
    fn decompose(&self, ir: &mut Ir) {
        let (at, loc) = (Point::Before(self.op), self.loc);
        let iterator = ir.create_value(at, self.iterator_op(ir, tf::AnonymousIteratorV3, Type::RESOURCE));
        ir.create(at, NewOp::new(tf::MakeIterator, loc).operands(&[ir.operand(self.op, 0), iterator]));

        let mut inputs = ir.operands(self.op).to_vec();
        inputs[0] = build::int_constant(ir, at, loc, &[], Type::I1, &[1]);
        let types = ir.types(&inputs);
        let new = self.control_flow_op(tf::WhileRegion).operands(&inputs).results(&types);
        let repeat = ir.create(at, new.attr("parallel_iterations", ir.int(DEFAULT_PARALLEL_ITERATIONS, Type::I64)));
        let [condition, body] = [0, 1].map(|index| ir.region_body(repeat, index));
        for block in [condition, body] {
            types.iter().for_each(|&ty| _ = ir.push_arg(block, ty, loc));
        }
        self.end(ir, condition, &[ir.args(condition)[0]]);
        self.fill_body(ir, body, iterator);

        let state = ir.results(repeat)[1..][..self.state_count].to_vec();
        ir.replace_op(self.op, &state);
    }

    fn fill_body(&self, ir: &mut Ir, body: BlockId, iterator: ValueId) {
        let (at, loc) = (Point::End(body), self.loc);
        let args = ir.args(body).to_vec();
        let (state, others) = args[1..].split_at(self.state_count);
        let next = self.iterator_op(ir, tf::IteratorGetNextAsOptional, Type::VARIANT).operands(&[iterator]);
        let next = ir.create_value(at, next);
        let found = NewOp::new(tf::OptionalHasValue, loc).operands(&[next]).results(&[ir.tensor(&[], Type::I1)]);
        let found = ir.create_value(at, found);
        let step = ir.create(at, self.control_flow_op(tf::IfRegion).operands(&[found]).results(&ir.types(state)));
        self.end(ir, body, &[&[found], ir.results(step), others].concat());
        self.end(ir, ir.region_body(step, 1), state);

        let at = Point::End(ir.body(step));
        let element = ir.create(at, NewOp::new(tf::OptionalGetValue, loc).operands(&[next]).results(&self.element));
        let call = build::call(ir, at, loc, self.reducer, &[state, ir.results(element), others].concat());
        for name in [names::DEVICE, names::COMPILE_DEVICE_TYPE] {
            if let Some(value) = ir.attr(self.op, name) {
                ir.set_attr(call, name, value);
            }
        }
        let reduced = ir.results(call).to_vec();
        self.end(ir, ir.body(step), &reduced);
    }

    /// An op that describes the elements, and gives one scalar of type `result`.
    fn iterator_op(&self, ir: &Ir, name: OpName, result: Type) -> NewOp<'static> {
        NewOp::new(name, self.loc)
            .results(&[ir.tensor(&[], result)])
            .attr("output_shapes", ir.array(self.element.iter().map(|&ty| ir.shape_attr(ir.shape(ty)))))
            .attr("output_types", ir.array(self.element.iter().map(|&ty| ir.type_attr(ir.element(ty)))))
    }

    fn control_flow_op(&self, name: OpName) -> NewOp<'static> {
        let new = NewOp::new(name, self.loc).regions(2);
        new.attr("is_stateless", Attr::FALSE).attr("_lower_using_switch_merge", Attr::TRUE)
    }

    fn end(&self, ir: &mut Ir, block: BlockId, values: &[ValueId]) {
        ir.create(Point::End(block), NewOp::new(tf::Yield, self.loc).operands(values));
    }
}
