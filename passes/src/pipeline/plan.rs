//! Resolves a pipeline's names and groups its passes into stages.

use std::fmt;

use gantry_ir::Ir;

use super::syntax::{self, Element};
use super::{PRESETS, Pipeline, PipelineError, Stage, Step, ToolStage, options, presets, tools};
use crate::placement::set_devices::DeviceList;
use crate::{Partition, Pass, Scope};

/// With presets written out. Each module of a build plans its own copy.
const MAX_PASSES: usize = 2000;

/// A checked pipeline text. It may leave the choice of preset to each module.
#[derive(Clone)]
pub struct Recipe {
    items: Vec<Item>,
}

#[derive(Clone)]
enum Item {
    Stage(Stage),
    Auto,
}

/// What the elements of a list run on.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Anchor {
    Module,
    Functions(Option<Partition>),
}

impl Recipe {
    /// Takes MLIR's pipeline syntax, in which `auto` and the presets are names too. The outer `builtin.module(...)`
    /// is optional, and a function pass that is not nested runs on every function.
    pub fn parse(text: &str) -> Result<Recipe, PipelineError> {
        let elements = syntax::parse(text)?;
        let elements = match &elements[..] {
            [Element { name, children: Some(children), .. }] if name == "builtin.module" || name == "any" => children,
            _ => &elements,
        };
        let mut recipe = Recipe { items: Vec::new() };
        recipe.add_all(elements, Anchor::Module)?;
        Ok(recipe)
    }

    /// This recipe, after a pass that gives the module `devices`, if there are any.
    pub fn with_devices(self, devices: Option<&str>) -> Result<Recipe, PipelineError> {
        let Some(devices) = devices else { return Ok(self) };
        devices.parse::<DeviceList>().map_err(|cause| PipelineError::new(0, cause))?;
        let options = format!("devices=\"{devices}\"");
        let mut recipe = Recipe { items: Vec::new() };
        recipe
            .add(&Element { name: "gantry-set-devices".into(), offset: 0, options, children: None }, Anchor::Module)?;
        recipe.items.extend(self.items);
        recipe.check_length(0)?;
        Ok(recipe)
    }

    /// The passes that need a toolchain, one a stage.
    pub fn tool_stages(&self) -> impl Iterator<Item = &ToolStage> {
        self.items.iter().filter_map(|item| if let Item::Stage(Stage::Tool(stage)) = item { Some(stage) } else { None })
    }

    pub fn plan(&self, ir: &Ir) -> Pipeline {
        let mut pipeline = Pipeline { stages: Vec::new(), picked: None };
        for item in &self.items {
            match item {
                Item::Stage(stage) => pipeline.push(stage.clone()),
                Item::Auto => {
                    let preset = *pipeline.picked.insert(presets::pick(ir));
                    let stages = Recipe::parse(preset).expect("presets are valid").plan(ir).stages;
                    stages.into_iter().for_each(|stage| pipeline.push(stage));
                }
            }
        }
        pipeline.mark_sharded();
        pipeline
    }

    fn add_all(&mut self, elements: &[Element], anchor: Anchor) -> Result<(), PipelineError> {
        elements
            .iter()
            .try_for_each(|element| self.add(element, anchor).and_then(|()| self.check_length(element.offset)))
    }

    fn check_length(&self, offset: usize) -> Result<(), PipelineError> {
        if self.items.len() > MAX_PASSES {
            return Err(PipelineError::new(offset, format!("the pipeline has more than {MAX_PASSES} passes")));
        }
        Ok(())
    }

    fn add(&mut self, element: &Element, anchor: Anchor) -> Result<(), PipelineError> {
        let name = element.name.as_str();
        let error = |message: String| PipelineError::new(element.offset, message);
        if let Some(children) = &element.children {
            let partition = Partition::named(name);
            if anchor != Anchor::Module || (partition.is_none() && name != "func.func" && name != "any") {
                let hint = "nest passes one deep, in func.func(...), tpu(...), gpu(...) or host(...)";
                return Err(error(format!("passes cannot be nested in `{name}` here")).hint(hint));
            }
            return self.add_all(children, Anchor::Functions(partition));
        }
        let on_module = || error(format!("`{name}` runs on the whole module")).hint("move it out of the parentheses");
        let Some(pass) = Pass::named(name) else {
            match presets::text(name) {
                None if name != presets::AUTO => {
                    let stage = tools::parse(element, anchor)?.ok_or_else(|| unknown_pass(element))?;
                    self.items.push(Item::Stage(Stage::Tool(stage)));
                }
                _ if anchor != Anchor::Module => return Err(on_module()),
                _ if !element.options.is_empty() => return Err(error(format!("the preset `{name}` takes no options"))),
                Some(text) => {
                    let in_preset = |cause: PipelineError| error(cause.message);
                    self.add_all(&syntax::parse(&text)?, anchor).map_err(in_preset)?;
                }
                None => self.items.push(Item::Auto),
            }
            return Ok(());
        };
        let step = Step { pass, values: options::parse(pass, element)?, partition: None };
        let functions = |step| Stage::Functions { steps: vec![step], sharded: false };
        self.items.push(Item::Stage(match (anchor, pass.scope) {
            (Anchor::Module, Scope::Function) => functions(step),
            (Anchor::Module, _) => Stage::Module(step),
            (Anchor::Functions(_), Scope::Module) => return Err(on_module()),
            (Anchor::Functions(partition), _) => functions(Step { partition, ..step }),
        }));
        Ok(())
    }
}

/// One spelling for each meaning, so it serves in a cache key. It parses back to an equal recipe.
impl fmt::Display for Recipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let item = |item: &Item| match item {
            Item::Stage(stage) => stage.to_string(),
            Item::Auto => presets::AUTO.into(),
        };
        write!(f, "builtin.module({})", self.items.iter().map(item).collect::<Vec<_>>().join(","))
    }
}

impl Pipeline {
    fn push(&mut self, stage: Stage) {
        match (self.stages.last_mut(), stage) {
            (Some(Stage::Functions { steps, .. }), Stage::Functions { steps: more, .. }) => steps.extend(more),
            (Some(Stage::Tool(last)), Stage::Tool(next)) if last.can_take(&next) => last.steps.extend(next.steps),
            (_, stage) => self.stages.push(stage),
        }
    }

    /// Marks the first function stage after outlining. A pipeline that outlines nothing may be given functions that
    /// were outlined earlier, so there the first of all is marked.
    fn mark_sharded(&mut self) {
        let outlines = |stage: &Stage| stage.steps().iter().any(|step| step.pass.outlines);
        let mut due = !self.stages.iter().any(outlines);
        for stage in &mut self.stages {
            due |= outlines(stage);
            if let Stage::Functions { sharded, .. } = stage {
                *sharded = std::mem::take(&mut due);
            }
        }
    }
}

fn unknown_pass(element: &Element) -> PipelineError {
    let names = Pass::all().into_iter().map(|pass| pass.name).chain(PRESETS.map(|preset| preset.name));
    let scored = names.map(|name| (strsim::jaro(name, &element.name), name)).filter(|(score, _)| *score > 0.85);
    let hint = match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((_, name)) => format!("did you mean `{name}`?"),
        None => "`gantry passes` lists the passes and presets".into(),
    };
    PipelineError::new(element.offset, format!("unknown pass `{}`", element.name)).hint(hint)
}
