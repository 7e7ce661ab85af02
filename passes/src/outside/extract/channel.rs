//! The host's ends of transfers, and the numbers that pair them with the device's.

use crate::prelude::*;

/// What one core's host passes to each transfer.
#[derive(Clone, Copy)]
pub struct Endpoint {
    /// Stands for the key of the compiled program, which `tf-tpu-rewrite` fills in.
    pub program_key: ValueId,
    /// Which device the core is. Only under a replicate is that unknown until run time.
    pub ordinal: Option<ValueId>,
}

impl Endpoint {
    pub fn values(self) -> Vec<ValueId> {
        [self.program_key].into_iter().chain(self.ordinal).collect()
    }
}

pub struct Channels {
    /// By core.
    pub endpoints: Vec<Endpoint>,
    device_type: Option<Attr>,
    used: usize,
}

impl Channels {
    pub fn new(ir: &Ir, cluster: OpId, endpoints: Vec<Endpoint>) -> Channels {
        let device_type = ir.string_attr(cluster, names::COMPILE_DEVICE_TYPE);
        Channels { endpoints, device_type, used: 0 }
    }

    pub fn next_number(&mut self) -> usize {
        self.used += 1;
        self.used - 1
    }

    /// Receives values of `types` on the first core's host.
    pub fn receive(&self, ir: &mut Ir, at: Point, loc: Loc, key: Attr, types: &[Type]) -> OpId {
        let name = if self.endpoints[0].ordinal.is_some() { tf::_XlaRecvAtHostV2 } else { tf::_XlaRecvAtHost };
        self.transfer(ir, at, key, NewOp::new(name, loc).results(types))
    }

    /// Sends `values` from the first core's host.
    pub fn send(&self, ir: &mut Ir, at: Point, loc: Loc, key: Attr, values: &[ValueId]) -> OpId {
        let name = if self.endpoints[0].ordinal.is_some() { tf::_XlaSendFromHostV2 } else { tf::_XlaSendFromHost };
        self.transfer(ir, at, key, NewOp::new(name, loc).operands(values))
    }

    /// Erases the endpoints if nothing was transferred.
    pub fn close(self, ir: &mut Ir) {
        let unused = self.endpoints.into_iter().flat_map(Endpoint::values).filter(|_| self.used == 0);
        for op in unused.filter_map(|value| ir.defining_op(value)).collect::<Vec<_>>() {
            ir.erase(op);
        }
    }

    fn transfer(&self, ir: &mut Ir, at: Point, key: Attr, new: NewOp) -> OpId {
        let mut new = new.operands(&self.endpoints[0].values()).attr("key", key);
        if let Some(device_type) = self.device_type {
            new = new.attr("device_type", device_type);
        }
        let op = ir.create(at, new.attr("_xla_has_host_transfer", Attr::TRUE));
        address_to_core(ir, op, 0);
        op
    }
}

/// Tells a transfer that has no ordinal operand which core it serves. Any other op is left alone.
pub fn address_to_core(ir: &mut Ir, op: OpId, core: usize) {
    if matches!(ir.name(op), tf::_XlaRecvAtHost | tf::_XlaSendFromHost) {
        ir.set_attr(op, "device_ordinal", ir.int(core as i64, Type::I64));
    }
}

pub fn is_host_transfer(name: OpName) -> bool {
    matches!(name, tf::_XlaRecvAtHost | tf::_XlaRecvAtHostV2 | tf::_XlaSendFromHost | tf::_XlaSendFromHostV2)
}
