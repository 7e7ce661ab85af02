//! One view of calls, branches and loops, whether they name functions or hold regions.

use crate::prelude::*;

/// For a loop that does not say how many of its iterations may overlap.
pub const DEFAULT_PARALLEL_ITERATIONS: i64 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Runs its one function once.
    Call,
    /// Operand 0 picks one body: `If`, `Case` and their region forms, whose bodies take no arguments.
    Branch,
    /// Body 0 is the condition and body 1 the loop: `While` and `WhileRegion`.
    Loop,
}

/// An op whose [inputs](Self::inputs) become the arguments of each body, and whose results are what its
/// [producers](Self::producers) yield.
#[derive(Clone, Copy, Debug)]
pub struct ControlFlow {
    pub op: OpId,
    pub kind: Kind,
    /// Whether its bodies are functions, not regions.
    pub functional: bool,
}

impl ControlFlow {
    /// `None` for any other op. Looks at nothing but the name.
    #[inline]
    pub fn of(ir: &Ir, op: OpId) -> Option<ControlFlow> {
        let (kind, functional) = match ir.name(op) {
            tf::If | tf::Case => (Kind::Branch, true),
            tf::IfRegion | tf::CaseRegion => (Kind::Branch, false),
            tf::While => (Kind::Loop, true),
            tf::WhileRegion => (Kind::Loop, false),
            name if name.has(Trait::Call) => (Kind::Call, true),
            _ => return None,
        };
        Some(ControlFlow { op, kind, functional })
    }

    /// The position of the first of the [inputs](Self::inputs) among the operands.
    pub fn first_input(self, ir: &Ir) -> usize {
        if self.kind == Kind::Branch { 1 } else { first_argument(ir.name(self.op)) }
    }

    /// The operands that line up with each body's arguments.
    pub fn inputs(self, ir: &Ir) -> &[ValueId] {
        let operands = ir.operands(self.op);
        let end = operands.len().saturating_sub(usize::from(ir.name(self.op) == tf::TPUPartitionedCall));
        operands.get(self.first_input(ir)..end).unwrap_or_default()
    }

    /// The function of each body, with or without a definition. `None` for a region form, or if one is missing.
    pub fn functions(self, ir: &Ir) -> Option<Vec<OpId>> {
        let function = |reference| ir.resolve(self.op, reference).filter(|&found| ir.name(found) == func::Func);
        match ir.name(self.op) {
            _ if !self.functional => None,
            tf::Case => ir.array_attr(self.op, "branches")?.iter().map(|&branch| function(branch)).collect(),
            name => function_attrs(name).iter().map(|name| function(ir.attr(self.op, name)?)).collect(),
        }
    }

    /// [`functions`](Self::functions), for a pass that cannot go on without them.
    pub fn require_functions(self, ir: &Ir) -> Result<Vec<OpId>> {
        self.functions(ir).ok_or_else(|| ir.error(self.op, "names a function that the module does not have"))
    }

    /// Makes a functional op name these functions, one for each body.
    pub fn set_functions(self, ir: &mut Ir, functions: &[OpId]) {
        let references: Vec<Attr> = functions.iter().map(|&function| ir.reference_to(function)).collect();
        match ir.name(self.op) {
            tf::Case => ir.set_attr(self.op, "branches", ir.array(references)),
            name => function_attrs(name).iter().zip(references).for_each(|(name, to)| ir.set_attr(self.op, name, to)),
        }
    }

    /// The block of each body, if everything lines up, so that positions can be used without further checks:
    /// each body is one block with an argument for each input, a condition yields at least one value, a producer
    /// yields a value for each result, and a loop has a result for each input. Types are not compared.
    pub fn bodies(self, ir: &Ir) -> Option<Vec<BlockId>> {
        let only_block = |region| <[BlockId; 1]>::try_from(ir.blocks(region)).ok().map(|[block]| block);
        let blocks: Vec<BlockId> = if self.functional {
            self.functions(ir)?
                .iter()
                .map(|&function| only_block(*ir.regions(function).first()?))
                .collect::<Option<_>>()?
        } else {
            ir.regions(self.op).iter().map(|&region| only_block(region)).collect::<Option<_>>()?
        };
        let (inputs, results) = (self.inputs(ir).len(), ir.results(self.op).len());
        let lines_up = |(index, &block): (usize, &BlockId)| {
            let yielded = ir.last_op(block).map(|terminator| ir.operands(terminator).len());
            let is_condition = self.kind == Kind::Loop && index == 0;
            ir.args(block).len() == inputs && if is_condition { yielded > Some(0) } else { yielded == Some(results) }
        };
        let complete =
            if self.kind == Kind::Loop { blocks.len() == 2 && inputs == results } else { !blocks.is_empty() };
        (complete && blocks.iter().enumerate().all(lines_up)).then_some(blocks)
    }

    /// [`bodies`](Self::bodies), for a pass that cannot go on without them.
    pub fn require_bodies(self, ir: &Ir) -> Result<Vec<BlockId>> {
        self.bodies(ir).ok_or_else(|| {
            ir.error(
                self.op,
                "runs a body that is undefined, has several blocks, or does not fit its operands and results",
            )
        })
    }

    /// Of a list with an item for each body, those whose yields become the results: all but a loop's condition.
    pub fn producers<T>(self, bodies: &[T]) -> &[T] {
        &bodies[bodies.len().min(usize::from(self.kind == Kind::Loop))..]
    }
}

/// The attributes that name the functions of an outlined launch, or of any functional op but `Case`.
pub fn function_attrs(name: OpName) -> &'static [&'static str] {
    match name {
        tf::If => &["then_branch", "else_branch"],
        tf::While => &["cond", "body"],
        tf_device::ClusterFunc | tf_device::LaunchFunc => &["func"],
        func::Call | gantry_ir::mlrt::Async => &["callee"],
        _ => &["f"],
    }
}

/// The function, with or without a body, that a call names.
pub fn callee_of(ir: &Ir, call: OpId) -> Option<OpId> {
    ir.callee(call, function_attrs(ir.name(call))[0])
}

/// The position of the operand that becomes a callee's first argument.
pub fn first_argument(call: OpName) -> usize {
    usize::from(call == tf::RemoteCall)
}
