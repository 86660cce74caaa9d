//! `mxb check`.

use clap::Args;
use serde_json::{Value, json};

use super::context::Context;
use super::options::Varied;
use super::view::outcome;
use super::view::text::lines;
use mxb::check::Finding;
use mxb::check::trace::{Depth, Passed};
use mxb::error::Result;
use mxb::ops::check::{self, Checked};
use mxb::ops::variants::Chosen;
use mxb::project::Workspace;
use mxb::text;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    varied: Varied,
    /// Also have the locked MaxText validate each run and trace its step, on stand-in devices
    #[arg(long)]
    trace: bool,
    /// Also compile each training step for its TPUs, on this machine's CPU
    #[arg(long)]
    compile: bool,
}

pub fn run(context: &Context<'_>, arguments: &Arguments) -> Result<()> {
    let session = context.session()?;
    let Chosen { mut manifest, targets, .. } = context.choose(&session, &arguments.varied.choice())?;
    if arguments.compile {
        check::add_compiles(&mut manifest, &targets, context.reporter)?;
    }
    let workspace = Workspace::new(&session, &manifest);
    context.reporter.cautions(&manifest.warnings);
    let options = check::Options { compile: arguments.compile, trace: arguments.trace, locked: context.global.locked };
    let checked = check::check(&workspace, &targets, &options)?;
    let document = || {
        let findings: Value = checked.findings.iter().map(finding_json).collect();
        let nodes: Value = checked.compiles().map(outcome::outcome_json).collect();
        let traces: Value = checked.traces.iter().map(trace_json).collect();
        json!({ "findings": findings, "traces": traces, "nodes": nodes })
    };
    context.output.print(|| describe(&checked), document)?;
    checked.require_success()
}

fn describe(checked: &Checked) -> String {
    let mut all: Vec<String> = checked.traces.iter().map(describe_trace).collect();
    for compile in checked.compiles() {
        if compile.outputs.is_some() {
            all.push(format!("{} {}", compile.id, outcome::result(compile)));
        }
    }
    let runs = text::count(checked.runs, "run");
    let errors = text::count(checked.error_count(), "error");
    let warnings = text::count(checked.warning_count(), "warning");
    all.push(format!("Checked {runs}: {errors}, {warnings}."));
    lines(all)
}

fn describe_trace(passed: &Passed) -> String {
    let Passed { run, module, .. } = passed;
    let devices = text::count(passed.devices as usize, "device");
    let devices = format!("{devices} of {}", passed.accelerator.as_deref().unwrap_or("a CPU"));
    let mut line = match passed.depth {
        Depth::Import => format!("{run} imports {module}"),
        Depth::Config => format!("{run} has a config that {module} accepts"),
        Depth::Model => format!("{run} builds its model on {devices}"),
        Depth::Step => format!("{run} traces on {devices}"),
    };
    if let Some(memory) = passed.memory {
        let parameters = text::size(memory.parameters);
        line +=
            &format!("; each holds {parameters} of parameters and {} of optimizer state", text::size(memory.optimizer));
        line.extend(passed.memory_limit.map(|limit| format!(", in {}", text::size(limit))));
    }
    line
}

fn trace_json(passed: &Passed) -> Value {
    json!({
        "run": passed.run,
        "module": passed.module,
        "depth": passed.depth,
        "devices": passed.devices,
        "accelerator": passed.accelerator,
        "parameter-bytes": passed.memory.map(|memory| memory.parameters),
        "optimizer-bytes": passed.memory.map(|memory| memory.optimizer),
        "hbm-limit": passed.memory_limit,
        "cached": passed.is_cached,
    })
}

fn finding_json(finding: &Finding) -> Value {
    let place = finding.problem.place();
    json!({
        "check": finding.check.name(),
        "severity": if finding.is_error { "error" } else { "warning" },
        "runs": finding.runs,
        "message": finding.problem.to_string(),
        "help": finding.problem.advice(),
        "file": place.map(|place| place.file.name()),
        "line": place.map(|place| place.line()),
    })
}
