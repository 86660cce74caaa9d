//! Writes a program as a run: its variables, secrets and flags, and its steps.

use indexmap::IndexMap;

use super::draft::{Table, inline, key, list, scalar, set, string};
use super::program::{Call, Program};
use super::secrets::Taken;
use super::{Fate, Importer};
use crate::maxtext::settings::RUN_NAME;
use crate::run::variables::{DEBUG_LOGS, is_for_jaxlib};
use crate::shell::{self, hole};

/// `table` has the keys that say where it runs. `expected` is in TFLOP/s for each device.
pub fn write(importer: &mut Importer<'_>, name: &str, mut table: Table, mut program: Program, expected: Option<&str>) {
    for part in &program.dropped {
        importer.note(Fate::Changed, format!("`mxb logs` has the log, in place of: {part}"));
    }
    if !program.spread.is_empty() {
        importer.note(Fate::Changed, format!("every step of the run gets {}", program.spread.join(", ")));
    }
    if DEBUG_LOGS.iter().all(|(name, value)| program.env.get(*name).is_some_and(|own| own == value)) {
        program.env.retain(|name, _| DEBUG_LOGS.iter().all(|(own, _)| own != name));
        table.insert("debug-logs".to_owned(), scalar("true"));
    }
    let expectation = expected.map(|figure| inline([("value", scalar(figure)), ("tolerance", string("2%"))]));
    set(&mut table, [("workdir", program.workdir.as_deref().map(string)), ("expect.tflops-per-device", expectation)]);
    for Taken { variable, origin, stands_for } in importer.tokens.take(&mut program) {
        table.entry(format!("secrets.{}", key(&variable))).or_insert(inline([("env", string(&origin))]));
        if let Some(what) = stands_for {
            importer.note(Fate::Changed, format!("a token is not written, so set the variable {origin} to {what}"));
        }
    }
    let mut flags = take_flags(&mut program.env);
    flags.extend(program.flags.iter().map(|flag| string(flag)));
    table.extend(program.env.iter().map(|(name, value)| (format!("env.{}", key(name)), scalar(value))));
    set(&mut table, [("xla-flags", (!flags.is_empty()).then(|| list(flags)))]);
    write_steps(importer, name, table, program);
}

/// Gives a var of its own to each part that only running would fill.
pub fn name_unknowns(importer: &mut Importer<'_>, text: &str) -> String {
    let word = |word: &str| {
        shell::fill(word, |name| {
            if !name.is_empty() {
                return hole(name);
            }
            importer.unknowns += 1;
            let name = format!("VALUE_{}", importer.unknowns);
            let shown = word.trim().replace(&hole(""), "…");
            importer.draft.describe(&name, Some(&format!("The script works out `{shown}`")));
            importer
                .note(Fate::NotImported, format!("the value in `{shown}`, which only running would give; it is a var"));
            hole(&name)
        })
    };
    text.split_inclusive(char::is_whitespace).map(word).collect()
}

/// The flags of each variable, if `xla-flags` would send all of them back to it.
fn take_flags(env: &mut IndexMap<String, String>) -> Vec<String> {
    let mut flags = Vec::new();
    for (variable, is_jaxlibs) in [("LIBTPU_INIT_ARGS", false), ("XLA_FLAGS", true)] {
        let is_own = |flag: &str| flag.starts_with("--") && is_for_jaxlib(flag) == is_jaxlibs;
        // Without an accelerator, only a flag that libtpu alone has says that the others are for it too.
        let is_clear = |value: &str| is_jaxlibs || value.split_whitespace().any(crate::run::variables::is_for_libtpu);
        if env.get(variable).is_some_and(|value| value.split_whitespace().all(is_own) && is_clear(value)) {
            flags.extend(env.shift_remove(variable).unwrap_or_default().split_whitespace().map(string));
        }
    }
    flags
}

fn write_steps(importer: &mut Importer<'_>, name: &str, mut table: Table, program: Program) {
    let script = |parts: &[String]| (!parts.is_empty()).then(|| string(&parts.join(" &&\n")));
    let heading = format!("run.{name}");
    let Some(Call { module, config, mut settings }) = program.call else {
        set(&mut table, [("command", script(&program.before))]);
        *importer.draft.table(&heading) = table;
        return;
    };
    settings.retain(|key, value| key != RUN_NAME || value != name);
    let settings: Table = settings.iter().map(|(name, value)| (key(name), scalar(value))).collect();
    let mut start = Table::new();
    set(&mut start, [("module", module.as_deref().map(string)), ("config", config.as_deref().map(string))]);
    if program.before.is_empty() && program.after.is_empty() {
        *importer.draft.table(&heading) = table.into_iter().chain(start).collect();
        *importer.draft.table(&format!("{heading}.maxtext")) = settings;
        return;
    }
    *importer.draft.table(&heading) = table;
    if settings.is_empty() {
        start.insert("maxtext".to_owned(), "{}".to_owned());
    }
    start.extend(settings.into_iter().map(|(name, value)| (format!("maxtext.{name}"), value)));
    let command = |parts: &[String]| Some(Table::from([("command".to_owned(), script(parts)?)]));
    for (step, keys) in
        [("prepare", command(&program.before)), ("train", Some(start)), ("finish", command(&program.after))]
    {
        if let Some(keys) = keys {
            let named = [("name".to_owned(), string(step))].into_iter().chain(keys).collect();
            importer.draft.append(&format!("{heading}.steps"), named);
        }
    }
}
