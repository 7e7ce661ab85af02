//! Passes that a toolchain runs: `TOOLCHAIN:PASS`, or the bare name of a TensorFlow pass that Gantry lacks.

use std::fmt;

use super::plan::Anchor;
use super::syntax::Element;
use super::{PipelineError, options};
use crate::Partition;

pub const TENSORFLOW: &str = "tensorflow";

#[derive(Clone)]
pub struct ToolStage {
    pub toolchain: String,
    pub steps: Vec<ToolStep>,
}

#[derive(Clone)]
pub struct ToolStep {
    pub name: String,
    pub options: Vec<(String, String)>,
    /// Runs on each function rather than on the module.
    pub nested: bool,
    pub partition: Option<Partition>,
}

/// TensorFlow's passes that touch no file, each as `name` or `name{option option}`, and whether it is a function pass.
pub fn tensorflow_passes() -> impl Iterator<Item = (&'static str, bool)> {
    let lines = include_str!("../../data/tensorflow_passes.txt").lines();
    lines.filter_map(|line| line.split_once(' ')).map(|(scope, pass)| (pass, scope == "function"))
}

/// Nothing, if the name is not a toolchain's. Whether the toolchain exists and allows the pass is not known here.
pub(super) fn parse(element: &Element, anchor: Anchor) -> Result<Option<ToolStage>, PipelineError> {
    let (prefix, name) = element.name.split_once(':').map_or((None, &*element.name), |(to, name)| (Some(to), name));
    let toolchain = prefix.unwrap_or(TENSORFLOW);
    let known = tensorflow_passes().find(|(pass, _)| toolchain == TENSORFLOW && pass.split('{').next() == Some(name));
    if prefix.is_none() && known.is_none() {
        return Ok(None);
    }
    if toolchain.is_empty() || name.is_empty() {
        return Err(PipelineError::new(element.offset, "a toolchain's pass is written TOOLCHAIN:PASS"));
    }
    let mut options = Vec::new();
    for (option, value) in options::settings(&element.options) {
        // The printed step is part of a cache key, so it must read back as itself.
        if option.contains(['"', '\'', '{', '}']) || value.contains('"') {
            let message = format!("the option `{option}` of `{name}` has a stray quote or brace");
            return Err(PipelineError::new(element.offset, message));
        }
        options.push((option.into(), value.into()));
    }
    let (nested, partition) = match anchor {
        Anchor::Module => (known.is_some_and(|(_, on_functions)| on_functions), None),
        Anchor::Functions(partition) => (true, partition),
    };
    let step = ToolStep { name: name.into(), options, nested, partition };
    Ok(Some(ToolStage { toolchain: toolchain.into(), steps: vec![step] }))
}

impl ToolStage {
    /// Whether each function can go to the toolchain, and be cached, by itself.
    pub fn is_by_function(&self) -> bool {
        self.steps.iter().all(|step| step.nested)
    }

    /// A toolchain that is given the whole module cannot tell its partitions apart.
    pub(super) fn can_take(&self, next: &ToolStage) -> bool {
        let mut steps = self.steps.iter().chain(&next.steps);
        self.toolchain == next.toolchain
            && (self.is_by_function() && next.is_by_function() || steps.all(|step| step.partition.is_none()))
    }
}

impl fmt::Display for ToolStage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let print = |step: &ToolStep| {
            let options: Vec<_> = step.options.iter().map(|(name, value)| format!("{name}=\"{value}\"")).collect();
            let options = if options.is_empty() { String::new() } else { format!("{{{}}}", options.join(" ")) };
            let pass = format!("{}:{}{options}", self.toolchain, step.name);
            if step.nested { format!("{}({pass})", step.partition.map_or("func.func", Partition::name)) } else { pass }
        };
        f.write_str(&self.steps.iter().map(print).collect::<Vec<_>>().join(","))
    }
}
