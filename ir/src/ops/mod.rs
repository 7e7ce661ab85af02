//! What is known about each registered op, and a constant for its name: `tf::AddV2`, `tf_device::Launch`.

mod segments;

include!(concat!(env!("OUT_DIR"), "/ops.rs"));

/// An interned op name. Registered ops have constants that work in patterns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct OpName(pub(crate) u32);

impl OpName {
    /// `None` for an op that is not registered.
    #[inline]
    pub fn info(self) -> Option<&'static OpInfo> {
        OPS.get(self.0 as usize)
    }

    /// The registered op of this name.
    pub fn registered(name: &str) -> Option<OpName> {
        OPS.binary_search_by(|op| op.name.cmp(name)).ok().map(|index| OpName(index as u32))
    }

    /// Whether the op is registered, and `attribute` is one of its inherent ones.
    pub fn declares(self, attribute: &str) -> bool {
        self.info().is_some_and(|info| info.is_inherent(attribute))
    }

    #[inline]
    pub fn has(self, wanted: Trait) -> bool {
        self.info().is_some_and(|info| info.traits & wanted.bit() != 0)
    }
}

#[derive(Debug)]
pub struct OpInfo {
    pub name: &'static str,
    pub dialect: Dialect,
    pub operands: &'static [Port],
    pub results: &'static [Port],
    /// The inherent attributes, which print as properties.
    pub attributes: &'static [AttrSpec],
    /// `None` for any number.
    pub regions: Option<usize>,
    /// Effects that belong to no operand or result.
    pub effects: &'static [Effect],
    traits: u32,
}

impl OpInfo {
    pub fn is_inherent(&self, attribute: &str) -> bool {
        self.attributes.iter().any(|spec| spec.name == attribute)
    }
}

/// A declared operand or result.
#[derive(Debug)]
pub struct Port {
    pub name: &'static str,
    pub variadic: bool,
    pub effects: &'static [Effect],
}

#[derive(Debug)]
pub struct AttrSpec {
    pub name: &'static str,
    pub presence: Presence,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Presence {
    Required,
    Optional,
    /// Filled in when the op is created without it.
    DefaultFlag(bool),
    DefaultText(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Arith,
    Builtin,
    Cf,
    Func,
    Mlrt,
    Tf,
    TfDevice,
    TfExecutor,
    TfSavedModel,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trait {
    AttrSizedOperandSegments,
    AttrSizedResultSegments,
    /// Calls the one function that it names.
    Call,
    CannotDuplicate,
    Commutative,
    /// Its effects depend on its operands or attributes, so the table does not list them.
    ComputedEffects,
    ConstantLike,
    GetResourceInstanceInterface,
    Idempotent,
    Involution,
    IsolatedFromAbove,
    NoConstantFold,
    NoRegionArguments,
    /// Declared free of effects. TensorFlow says so of some calls too, whatever their callee does.
    Pure,
    ResourceHandleAllocatorInterface,
    ResultsBroadcastableShape,
    SameOperandsAndResultTypeResolveRef,
    SingleBlock,
    Terminator,
    UniqueResourceAllocation,
    /// Soft placement leaves the op on the device.
    XlaSupported,
}

impl Trait {
    #[inline]
    const fn bit(self) -> u32 {
        1 << self as u32
    }

    const fn bits(traits: &[Trait]) -> u32 {
        match traits {
            [] => 0,
            [first, rest @ ..] => first.bit() | Trait::bits(rest),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Effect {
    pub access: Access,
    pub resource: Resource,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Allocate,
    Free,
    Read,
    Write,
}

/// A kind of state that ops can touch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Resource {
    CollectiveReduceOrdering,
    DatasetIterator,
    DatasetMemoryCache,
    DatasetSeedGenerator,
    GeneratorOp,
    GlobalIterId,
    LookupTable,
    MustExecute,
    NcclAllReduceOrdering,
    RandomGenerator,
    Recv,
    Send,
    Stack,
    Summary,
    TPUEmbedding,
    TPUExecute,
    TensorArray,
    TrainingPredictions,
    Variable,
    XlaHostCompute,
    XlaLaunch,
    XlaRun,
}
