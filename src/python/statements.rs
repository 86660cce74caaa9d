//! The modules that Python source imports. A comment or a string that reads like an import counts too.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

/// `from MODULE import NAMES`, `import NAMES`, or `import_module("MODULE")`.
static IMPORT: LazyLock<Regex> = LazyLock::new(|| {
    let statement = r"(?:\bfrom[ \t]+([\w.]+)[ \t]+)?\bimport\b[ \t]*(\((?u:[^)])*\)|(?:[\w., \t*]|\\\r?\n)+)";
    Regex::new(&format!(r#"(?-u:{statement}|\bimport_module\([ \t]*["']([\w.]+))"#)).expect("the pattern is valid")
});

/// Each name that is imported from a module may be a module too. A relative one keeps its dots.
pub fn modules_in(source: &str) -> BTreeSet<String> {
    let mut modules = BTreeSet::new();
    for found in IMPORT.captures_iter(source) {
        modules.extend(found.get(3).map(|module| module.as_str().to_owned()));
        let Some(names) = found.get(2) else { continue };
        let package = found.get(1).map_or("", |package| package.as_str());
        let dot = if package.is_empty() || package.ends_with('.') { "" } else { "." };
        let lines = names.as_str().lines().map(|line| line.split('#').next().unwrap_or_default());
        for item in lines.flat_map(|line| line.split(',')) {
            if let Some(name) = item.split(['(', ')', '\\', ' ', '\t']).find(|word| !word.is_empty()) {
                modules.insert(format!("{package}{dot}{name}"));
            }
        }
    }
    modules
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_import_gives_its_modules() {
        let source = "import a.b as c, d\nif x: from . import e\nfrom ..f import (\n  g,  # é, h\n  i as j,\n)\n\
                      import k, \\\n  l; from m import *\nimportlib.import_module('n.o')\nimportant = 1";
        assert_eq!(Vec::from_iter(modules_in(source)), ["..f.g", "..f.i", ".e", "a.b", "d", "k", "l", "m.*", "n.o"]);
    }
}
