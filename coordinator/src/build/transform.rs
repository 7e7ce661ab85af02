//! Takes a module through its pipeline: parse, passes in place, shards, merge, print.

use std::{
    collections::HashSet,
    sync::{Arc, Weak},
};

use bytes::Bytes;
use gantry_ir::{Ir, PrintOptions, Report, tf, tf_device};
use gantry_passes::{
    Course, Stage,
    shard::{
        self, Shard, WeightDigests,
        exchange::{self, Piece},
    },
};
use gantry_schema::{BlobRef, DeviceProgram, Diagnostic, Emit, Failure, Severity, SourceLocation, Tool};

use super::{
    module::{Findings, Module},
    shards, tool_passes,
};
use crate::cache::Pieces;

/// A module on its way. It goes to a worker's thread for each stretch between two sharded stages.
struct Transform {
    module: Arc<Module>,
    ir: Ir,
    course: Course,
    weights: WeightDigests,
    warnings: Vec<gantry_ir::Diagnostic>,
    findings: Findings,
    /// The names of the device programs so far.
    programs: HashSet<String>,
    /// Dies when nobody awaits the result any more.
    awaited: Weak<()>,
}

enum Pause {
    Sharded { transform: Box<Transform>, stage: u32, shards: Vec<Shard> },
    Exchanged { transform: Box<Transform>, stage: u32, tool: Tool, pieces: Vec<Piece> },
    Printed(Pieces, Findings),
}

pub async fn run(module: &Arc<Module>, source: Bytes) -> Result<(Pieces, Findings), Failure> {
    let awaiting = Arc::new(());
    let (owner, awaited, share) = (module.clone(), Arc::downgrade(&awaiting), &module.build.share);
    let mut pause = share.run(move |_| Transform::parse(owner, source, awaited)?.advance()).await?;
    loop {
        match pause {
            Pause::Printed(output, findings) => return Ok((output, findings)),
            Pause::Sharded { transform, stage, shards } => {
                let finished = shards::run(module, stage, shards).await?;
                module.finish_stage(stage);
                pause = share
                    .run(move |_| transform.merge(|ir, warnings| shards::merge(ir, finished, warnings))?.advance())
                    .await?;
            }
            Pause::Exchanged { transform, stage, tool, pieces } => {
                let finished = tool_passes::run(module, stage, &tool, pieces).await?;
                module.finish_stage(stage);
                pause =
                    share.run(move |_| transform.merge(|ir, _| tool_passes::merge(ir, finished))?.advance()).await?;
            }
        }
    }
}

impl Transform {
    fn parse(module: Arc<Module>, source: Bytes, awaited: Weak<()>) -> Result<Box<Self>, Failure> {
        let ir = module.in_stage("parse", |_| gantry_ir::parse(source).map_err(|report| refusal(*report)))?;
        let pipeline = module.build.recipe.plan(&ir);
        module.planned(pipeline.picked);
        let findings = Findings { picked: pipeline.picked.map(String::from), ..Findings::default() };
        let (course, (weights, warnings, programs)) = (Course::new(pipeline.stages), Default::default());
        Ok(Box::new(Self { module, ir, course, weights, warnings, findings, programs, awaited }))
    }

    fn merge(
        mut self: Box<Self>,
        merge: impl FnOnce(&mut Ir, &mut Vec<gantry_ir::Diagnostic>) -> Result<(), Failure>,
    ) -> Result<Box<Self>, Failure> {
        self.module.in_stage("merge", |_| merge(&mut self.ir, &mut self.warnings))?;
        Ok(self)
    }

    /// Goes on until workers are needed, or to the end.
    fn advance(mut self: Box<Self>) -> Result<Pause, Failure> {
        let module = self.module.clone();
        if self.runs_next_in_place() {
            module.in_stage("passes", |number| self.run_in_place(number))?;
        }
        let Some(stage) = self.next_stage()? else {
            return module.in_stage("print", |_| self.print());
        };
        if let Stage::Tool(stage) = stage {
            let (tool, number) = (gantry_worker::tool_of(&stage), module.start_stage(&stage.toolchain));
            let pieces =
                exchange::split(&self.ir, &stage, |partition| module.build.tools.local.serves(&tool, partition));
            return Ok(Pause::Exchanged { transform: self, stage: number, tool, pieces });
        }
        let number = module.start_stage("shards");
        Ok(Pause::Sharded { shards: shard::split(&self.ir, &stage, &mut self.weights), stage: number, transform: self })
    }

    fn runs_next_in_place(&self) -> bool {
        !matches!(self.course.peek(), None | Some(Stage::Functions { sharded: true, .. } | Stage::Tool(_)))
    }

    fn next_stage(&mut self) -> Result<Option<Stage>, Failure> {
        self.course.next(&self.ir).map_err(|error| refusal(self.ir.report(&error)))
    }

    fn run_in_place(&mut self, number: u32) -> Result<(), Failure> {
        while self.runs_next_in_place()
            && let Some(stage) = self.next_stage()?
        {
            if self.awaited.strong_count() == 0 {
                return Err(Failure::infrastructure("cancelled"));
            }
            if stage.consumes_clusters() {
                self.take_device_programs();
            }
            let (result, passes) = gantry_worker::timed(|runner| {
                let result = runner.run_stage(&mut self.ir, &stage);
                self.warnings.append(&mut runner.warnings);
                result
            });
            self.module.record_passes(number, None, passes);
            result.map_err(|error| refusal(self.ir.report(&error)))?;
        }
        Ok(())
    }

    fn take_device_programs(&mut self) {
        for program in shard::device_programs(&self.ir, &mut self.weights) {
            if self.programs.insert(program.name.clone()) {
                let (partition, digest) =
                    (gantry_worker::partition(program.partition), BlobRef::of_pieces(&program.outline).digest);
                self.findings.device_programs.push(DeviceProgram { name: program.name.clone(), partition, digest });
                self.findings.program_texts.push(program);
            }
        }
    }

    fn print(mut self: Box<Self>) -> Result<Pause, Failure> {
        let root = self.ir.module();
        self.take_device_programs();
        let Self { module, ir, warnings, mut findings, programs, .. } = *self;
        let has_device_function = !programs.is_empty();
        findings.warnings = warnings.iter().map(|warning| gantry_worker::describe("", ir.report(warning))).collect();
        let starts_device_code =
            |op| matches!(ir.name(op), tf_device::Launch | tf_device::LaunchFunc | tf_device::Cluster | tf::XlaLaunch);
        if !has_device_function && !ir.pre_order(root).any(starts_device_code) {
            findings.warnings.push(no_device_function());
        }
        if module.build.emits_programs() && !has_device_function {
            let hint = "only TPU clusters and functions with jit_compile=True are compiled by XLA";
            let warning =
                Diagnostic::new(Severity::Warning, "the module has no device program to emit").with_hint(hint);
            findings.warnings.push(Diagnostic { location: Some(whole_file()), ..warning });
        }
        let text = module.build.emit.contains(&Emit::Mlir).then(|| ir.print_in_pieces(root, PrintOptions::default()));
        Ok(Pause::Printed(text.unwrap_or_default(), findings))
    }
}

/// The file is named later, by each session that shares the failure.
pub fn refusal(report: Report) -> Failure {
    Failure::refused(gantry_worker::describe("", report))
}

pub fn whole_file() -> SourceLocation {
    SourceLocation { file: String::new(), line: 1, column: 1, excerpt: None }
}

fn no_device_function() -> Diagnostic {
    Diagnostic {
        location: Some(whole_file()),
        ..Diagnostic::new(Severity::Warning, "the module yields no device function")
            .with_hint("`partition` outlines ops that are placed on a device, `tpu` those replicated for TPUs, and `jit` those marked for XLA")
    }
}
