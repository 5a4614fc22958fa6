//! Holds this crate's source to its layering. Comments and tests may name what they like.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

const LAYERS: [&str; 5] = ["base", "transport", "kernel", "models", "daemon"];

/// Each module's code, by its path from the crate's root.
type Modules = BTreeMap<Vec<String>, String>;

fn read(path: &Path, module: &[String], modules: &mut Modules) {
    let Ok(entries) = fs::read_dir(path) else {
        let text = fs::read_to_string(path).unwrap();
        let lines = text.split("\nmod tests {").next().unwrap().lines();
        let code: Vec<_> = lines.filter(|line| !line.trim_start().starts_with("//")).collect();
        return drop(modules.insert(module.to_vec(), code.join("\n")));
    };
    for path in entries.map(|entry| entry.unwrap().path()) {
        match path.file_stem().unwrap().to_str().unwrap() {
            "tests" | "fuzz" => {}
            "mod" => read(&path, module, modules),
            name => read(&path, &[module, &[name.into()]].concat(), modules),
        }
    }
}

fn modules() -> Modules {
    let mut modules = Modules::new();
    for layer in LAYERS {
        read(&Path::new("src").join(layer), &[layer.into()], &mut modules);
    }
    modules
}

fn words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|letter: char| !letter.is_alphanumeric() && letter != '_')
        .filter(|it| !it.is_empty())
}

/// The modules that `module` declares or names, apart from the folders that it is in.
fn imports<'a>(module: &[String], modules: &'a Modules) -> BTreeSet<&'a Vec<String>> {
    let code = &modules[module];
    let mut named: Vec<_> = modules.keys().filter(|it| it[..it.len() - 1] == *module).collect();
    for (start, root) in code.match_indices("crate::").chain(code.match_indices("super::")) {
        let mut path =
            if root == "crate::" { Vec::new() } else { module[..module.len() - 1].to_vec() };
        let rest = &code[start + root.len()..];
        let (stem, list) = rest.split_at(rest.find([' ', '{', ';', '(', ',']).unwrap_or(0));
        for word in words(stem) {
            if word == "super" { drop(path.pop()) } else { path.push(word.into()) }
        }
        let list = list.strip_prefix('{').and_then(|list| list.split('}').next());
        for leaf in words(list.unwrap_or("self")) {
            let path = [&path[..], &[leaf.into()]].concat();
            named.extend(modules.keys().rfind(|candidate| path.starts_with(candidate)));
        }
    }
    named.into_iter().filter(|other| !module.starts_with(other)).collect()
}

#[test]
fn a_layer_imports_only_those_before_it() {
    let modules = modules();
    let rank = |module: &[String]| LAYERS.iter().position(|&layer| layer == module[0]);
    for module in modules.keys() {
        for other in imports(module, &modules) {
            assert!(rank(other) <= rank(module), "{module:?} imports {other:?}");
        }
    }
}

#[test]
fn no_files_import_each_other_in_a_loop() {
    let modules = modules();
    let mut left: BTreeMap<_, _> = modules.keys().map(|it| (it, imports(it, &modules))).collect();
    let is_outside_loops = |left: &BTreeMap<_, BTreeSet<_>>, module| {
        !left[&module].iter().any(|other| left.contains_key(other))
            || !left.values().any(|imports| imports.contains(&module))
    };
    while let Some(&module) = left.keys().find(|&&module| is_outside_loops(&left, module)) {
        left.remove(module);
    }
    assert!(left.is_empty(), "there is a loop among {:?}", left.keys());
}

#[test]
fn only_the_models_name_a_device() {
    let modules = modules();
    let folders = modules.keys().filter(|it| it[0] == "models").filter_map(|it| it.get(1));
    let mut names: Vec<_> = folders.map(String::as_str).collect();
    names.extend(crate::models::KINDS.iter().map(|kind| kind.name));
    for (module, code) in modules.iter().filter(|(module, _)| module[0] != "models") {
        let mut parts = words(code).flat_map(|word| word.split('_'));
        let found = parts.find(|part| names.iter().any(|name| name.eq_ignore_ascii_case(part)));
        assert_eq!(found, None, "{module:?} names a device");
    }
}
