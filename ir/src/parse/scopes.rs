//! Names of values and blocks, and the regions that bound them.

use std::hash::{Hash, Hasher};

use indexmap::map::Entry;
use smallvec::SmallVec;

use super::{Parsed, Parser};
use crate::{BlockId, Diagnostic, HashMap, IndexMap, Loc, OpId, Point, RegionId, Trait, Type, ValueId};

/// A use of a value, `%name#number`, whose type is not known yet.
#[derive(Clone, Copy)]
pub(crate) struct Operand<'a> {
    name: &'a [u8],
    number: u32,
    at: usize,
}

pub(crate) type Operands<'a> = SmallVec<[Operand<'a>; 4]>;

/// A block argument, `%name: type`.
pub(crate) struct Argument<'a> {
    pub name: Operand<'a>,
    pub ty: Type,
    pub loc: Loc,
}

/// The names visible inside one function or module.
#[derive(Default)]
pub(super) struct Scope<'a> {
    /// In order of definition, so that a region can drop its own.
    values: IndexMap<ValueName<'a>, Binding>,
    /// Values that were used before their definition: a stand-in, and where the first use is.
    early: HashMap<(&'a [u8], u32), (ValueId, usize)>,
    /// The blocks of the innermost region, and where each was first named if it is not yet defined.
    blocks: HashMap<&'a [u8], (BlockId, Option<usize>)>,
}

/// Hashes its last character as an id, which keeps `%120` to `%129` side by side in a table.
#[derive(PartialEq, Eq)]
struct ValueName<'a>(&'a [u8]);

impl Hash for ValueName<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        if let Some((&last, stem)) = self.0.split_last() {
            hasher.write(stem);
            hasher.write_u32(last.into());
        }
    }
}

/// `count` values with consecutive ids.
#[derive(Clone, Copy)]
struct Binding {
    first: ValueId,
    count: u32,
    at: u32,
}

impl<'a> Parser<'a> {
    #[inline]
    pub fn operand(&mut self) -> Parsed<Operand<'a>> {
        let (at, name) = (self.pos, self.sigil_name(b'%', "a value such as `%0`")?);
        let numbered = matches!(self.rest(), [b'#', b'0'..=b'9', ..]) && self.eat(b'#');
        Ok(Operand { name, number: if numbered { self.unsigned()? } else { 0 }, at })
    }

    /// Any number of operands, separated by commas.
    #[inline]
    pub fn operands(&mut self) -> Parsed<Operands<'a>> {
        let mut operands = Operands::new();
        let mut more = self.peek() == b'%';
        while more {
            operands.push(self.operand()?);
            more = self.eat(b',');
        }
        Ok(operands)
    }

    /// Operands between `open` and `close`.
    #[inline]
    pub fn operands_in(&mut self, open: u8, close: u8) -> Parsed<Operands<'a>> {
        self.expect(open)?;
        let operands = self.operands()?;
        self.expect(close)?;
        Ok(operands)
    }

    /// Appends operands to `op`, checking each against the type that the op gives for it.
    #[inline]
    pub fn bind_operands(&mut self, op: OpId, operands: &[Operand<'a>], types: &[Type]) -> Parsed {
        if operands.len() != types.len() {
            let error = self.ir.error(op, format!("has {} operands, but types for {}", operands.len(), types.len()));
            return Err(Box::new(error.hint("list one type for each operand")));
        }
        self.ir.reserve_operands(op, operands.len());
        for (operand, &ty) in operands.iter().zip(types) {
            let value = self.resolve(operand, ty)?;
            self.ir.push_operand(op, value);
        }
        Ok(())
    }

    #[inline]
    fn resolve(&mut self, &Operand { name, number, at }: &Operand<'a>, ty: Type) -> Parsed<ValueId> {
        let (value, origin) = match self.scope.values.get(&ValueName(name)) {
            Some(binding) if number < binding.count => {
                (ValueId::new(binding.first.index() + number as usize), binding.at as usize)
            }
            Some(binding) => {
                let message = format!("`{}` has {} results, so none is #{number}", name.escape_ascii(), binding.count);
                return Err(self.error_with_hint(at, message, "results are numbered from 0"));
            }
            None => *self.scope.early.entry((name, number)).or_insert_with(|| (self.ir.placeholder(ty), at)),
        };
        if self.ir.ty(value) == ty {
            Ok(value)
        } else {
            Err(self.mismatch(name, (at, ty), (origin, self.ir.ty(value))))
        }
    }

    #[cold]
    fn mismatch(&self, name: &[u8], (at, used): (usize, Type), (origin, actual): (usize, Type)) -> Box<Diagnostic> {
        let (used, actual) = (self.ir.type_text(used), self.ir.type_text(actual));
        let error =
            Diagnostic::error(Loc::at(at), format!("`{}` is used as `{used}`, but is `{actual}`", name.escape_ascii()));
        Box::new(error.note(Loc::at(origin), "it gets its type here").hint("write the same type in both places"))
    }

    /// Names `count` values from `first` on.
    #[inline]
    pub(super) fn define(&mut self, Operand { name, at, .. }: Operand<'a>, first: ValueId, count: u32) -> Parsed {
        match self.scope.values.entry(ValueName(name)) {
            Entry::Vacant(entry) => _ = entry.insert(Binding { first, count, at: at as u32 }),
            Entry::Occupied(entry) => {
                let error = Diagnostic::error(Loc::at(at), format!("`{}` is defined twice", name.escape_ascii()));
                let error = error.note(Loc::at(entry.get().at as usize), "first defined here");
                return Err(Box::new(error.hint("give one of them another name")));
            }
        }
        for number in 0..if self.scope.early.is_empty() { 0 } else { count } {
            let Some((stand_in, used_at)) = self.scope.early.remove(&(name, number)) else { continue };
            let value = ValueId::new(first.index() + number as usize);
            if self.ir.ty(stand_in) != self.ir.ty(value) {
                return Err(self.mismatch(name, (used_at, self.ir.ty(stand_in)), (at, self.ir.ty(value))));
            }
            self.ir.replace_all_uses(stand_in, value);
            self.ir.has_early_uses = true;
        }
        Ok(())
    }

    pub(super) fn check_scope_is_closed(&self) -> Parsed {
        if let Some((&(name, _), &(_, at))) = self.scope.early.iter().min_by_key(|(_, (_, at))| at) {
            let hint = "check its spelling; a value is visible only in the region that defines it";
            return Err(self.error_with_hint(at, format!("`{}` is not defined", name.escape_ascii()), hint));
        }
        self.check_blocks_are_defined()
    }

    fn check_blocks_are_defined(&self) -> Parsed {
        match self.scope.blocks.iter().filter_map(|(name, (_, at))| Some(((*at)?, name))).min() {
            Some((at, name)) => Err(self.error(at, format!("this region has no block `{}`", name.escape_ascii()))),
            None => Ok(()),
        }
    }

    /// The block that `^name` refers to.
    pub fn block_reference(&mut self) -> Parsed<BlockId> {
        let (at, name) = (self.pos, self.sigil_name(b'^', "a block such as `^bb1`")?);
        Ok(self.scope.blocks.entry(name).or_insert_with(|| (self.ir.new_block(), Some(at))).0)
    }

    /// `%name: type`.
    pub fn argument(&mut self) -> Parsed<Argument<'a>> {
        let name = self.operand()?;
        self.expect(b':')?;
        Ok(Argument { name, ty: self.ty()?, loc: Loc::at(name.at) })
    }

    /// Reads `{ ... }` as the op's next region. `arguments` are those of its entry block, if a custom form named them.
    pub fn region(&mut self, op: OpId, arguments: &[Argument<'a>]) -> Parsed<RegionId> {
        let region = self.ir.add_region(op);
        if self.ir.has_trait(op, Trait::IsolatedFromAbove) {
            let outer = std::mem::take(&mut self.scope);
            self.nested(|parser| parser.blocks(region, arguments))?;
            self.check_scope_is_closed()?;
            self.scope = outer;
        } else {
            let (outer_blocks, outer_values) = (std::mem::take(&mut self.scope.blocks), self.scope.values.len());
            self.nested(|parser| parser.blocks(region, arguments))?;
            self.check_blocks_are_defined()?;
            self.scope.blocks = outer_blocks;
            self.scope.values.truncate(outer_values);
        }
        Ok(region)
    }

    fn blocks(&mut self, region: RegionId, arguments: &[Argument<'a>]) -> Parsed {
        self.expect(b'{')?;
        let mut current =
            (!arguments.is_empty() || !matches!(self.peek(), b'}' | b'^')).then(|| self.ir.add_block(region));
        if let Some(entry) = current {
            arguments.iter().try_for_each(|argument| self.define_argument(entry, argument))?;
        }
        while !self.eat(b'}') {
            match current {
                _ if self.peek() == b'^' => current = Some(self.block_header(region)?),
                Some(block) if self.pos < self.text.len() => self.operation(Point::End(block))?,
                _ => return Err(self.expected("`}`")),
            }
        }
        Ok(())
    }

    fn block_header(&mut self, region: RegionId) -> Parsed<BlockId> {
        let (at, name) = (self.pos, self.sigil_name(b'^', "the name of a block")?);
        let (block, pending) = self.scope.blocks.entry(name).or_insert_with(|| (self.ir.new_block(), Some(at)));
        let block = *block;
        if pending.take().is_none() {
            return Err(self.error(at, format!("the block `{}` is defined twice", name.escape_ascii())));
        }
        self.ir.attach_block(region, block);
        if self.eat(b'(') {
            self.list(b')', |parser| {
                let mut argument = parser.argument()?;
                argument.loc = parser.trailing_location(argument.loc)?;
                parser.define_argument(block, &argument)
            })?;
        }
        self.expect(b':')?;
        Ok(block)
    }

    fn define_argument(&mut self, block: BlockId, argument: &Argument<'a>) -> Parsed {
        let value = self.ir.push_arg(block, argument.ty, argument.loc);
        self.define(argument.name, value, 1)
    }
}
