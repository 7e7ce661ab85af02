//! Keeps a value on its TPU through the ops that only pass it on, so that it is not copied to the host and back.

use crate::prelude::*;
use crate::support::build::defined_by;
use crate::support::device_name::DeviceName;
use crate::support::devices::stated_device;
use crate::support::islands;

register!(Pass::function(
    "tf-tpu-device-propagation",
    "Places identities and control flow on the TPU that holds their operands",
    run
));

fn run(ir: &mut Ir, function: OpId, _: &mut PassContext) -> Result {
    let Some(graph) = islands::only_graph(ir, function) else { return Ok(()) };
    if ir.blocks(ir.regions(function)[0]).len() > 1 || ir.yielded(ir.body(function)) != ir.results(graph) {
        return Ok(());
    }
    let mut placer = Placer { key: ir.ident(names::DEVICE), on_tpu: HashMap::default(), is_tpu: HashMap::default() };
    for (index, &arg) in ir.args(ir.body(function)).iter().enumerate() {
        if let Some(device) =
            ir.port_attr(function, Side::Args, index, names::ARG_DEVICE).filter(|&device| placer.is_tpu(ir, device))
        {
            placer.on_tpu.insert(arg, device);
        }
    }
    let nodes: Vec<OpId> = ir.ops_without_terminator(ir.body(graph)).collect();
    while nodes.iter().filter(|&&node| placer.visit(ir, node)).count() > 0 {}

    let mut results = ir.port_attrs(function, Side::Results);
    for (attrs, value) in results.iter_mut().zip(ir.yielded(ir.body(graph))) {
        if let Some(&device) =
            placer.on_tpu.get(value).filter(|_| stated_device(ir, attrs.get(ir, names::ARG_DEVICE)).is_none())
        {
            attrs.set(ir, names::ARG_DEVICE, device);
        }
    }
    ir.set_port_attrs(function, Side::Results, results);
    Ok(())
}

struct Placer {
    key: Ident,
    on_tpu: HashMap<ValueId, Attr>,
    is_tpu: HashMap<Attr, bool>,
}

impl Placer {
    fn is_tpu(&mut self, ir: &Ir, device: Attr) -> bool {
        let parse = || ir.as_str(device).and_then(DeviceName::parse_full).is_some_and(|name| name.kind == Some("TPU"));
        *self.is_tpu.entry(device).or_insert_with(parse)
    }

    /// Returns whether it placed a back edge, which may let earlier nodes be placed too.
    fn visit(&mut self, ir: &mut Ir, node: OpId) -> bool {
        let other_end = match ir.name(node) {
            tf_executor::NextIterationSink => defined_by(ir, ir.operand(node, 0), tf_executor::NextIterationSource),
            _ => islands::sink_of(ir, node),
        };
        let op = match ir.name(node) {
            tf_executor::Enter | tf_executor::Exit | tf_executor::Merge | tf_executor::Switch => node,
            _ if other_end.is_some_and(|end| ir.attrs(end).find(self.key) == ir.attrs(node).find(self.key)) => node,
            _ => match islands::wrapped(ir, node) {
                Some(op) => op,
                None => return false,
            },
        };
        if let Some(device) = stated_device(ir, ir.attrs(op).find(self.key)) {
            if self.is_tpu(ir, device) {
                self.record(ir, node, device);
            }
            return false;
        }
        let movable = op == node || matches!(ir.name(op), tf::Identity | tf::IdentityN | tf::Shape);
        let Some(device) = movable.then(|| self.common_device(ir, op)).flatten() else { return false };
        for (node, op) in [(node, op)].into_iter().chain(other_end.map(|source| (source, source))) {
            ir.set_attr(op, names::DEVICE, device);
            self.record(ir, node, device);
        }
        other_end.is_some()
    }

    fn record(&mut self, ir: &Ir, node: OpId, device: Attr) {
        self.on_tpu.extend(data(ir, ir.results(node)).map(|result| (result, device)));
    }

    /// The TPU that holds all the op's operands. A loop's condition is always on the host, so it does not count.
    fn common_device(&self, ir: &Ir, op: OpId) -> Option<Attr> {
        let counts = |&value: &ValueId| {
            ir.name(op) != tf_executor::Switch || defined_by(ir, value, tf_executor::LoopCond).is_none()
        };
        let mut devices = data(ir, ir.operands(op)).filter(counts).map(|value| self.on_tpu.get(&value).copied());
        let first = devices.next()?;
        first.filter(|_| devices.all(|device| device == first))
    }
}

fn data<'a>(ir: &'a Ir, values: &'a [ValueId]) -> impl Iterator<Item = ValueId> + 'a {
    values.iter().copied().filter(|&value| !matches!(ir.ty(value), Type::CONTROL | Type::TOKEN))
}
