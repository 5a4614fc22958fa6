//! `efadv.h`, against its Rust source and against rdma-core's.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use ferrule_harness::{CProgram, Release, Run, paths};

const HEADER: &str = "infiniband/efadv.h";

fn ours() -> PathBuf {
    paths::repository().join("include")
}

fn theirs() -> PathBuf {
    Release::NEWEST.prefix().join("include")
}

#[test]
fn the_committed_header_is_the_generated_one() {
    let provider = paths::repository().join("providers/efa");
    let config = cbindgen::Config::from_file(provider.join("cbindgen.toml")).unwrap();
    let types = paths::repository().join("abi/src/efa/efadv.rs");
    let builder = cbindgen::Builder::new().with_config(config).with_src(types);
    let mut generated = Vec::new();
    builder.with_src(provider.join("src/efadv/mod.rs")).generate().unwrap().write(&mut generated);

    let path = ours().join(HEADER);
    if env::var_os("FERRULE_UPDATE").is_some() {
        fs::write(&path, &generated).unwrap();
    }
    let is_current = fs::read(&path).unwrap() == generated;
    assert!(is_current, "{} is stale; run this test with FERRULE_UPDATE=1", path.display());
}

fn words(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The name that a member's declaration declares.
fn member_name(line: &str) -> &str {
    match line.split_once("(*") {
        Some((_, function)) => words(function).next(),
        None => words(line.split('[').next().unwrap()).next_back(),
    }
    .unwrap()
}

/// Each struct of rdma-core's header with its members, nested ones as `outer.inner`.
fn structs(header: &str) -> Vec<(&str, Vec<String>)> {
    let mut found = Vec::new();
    let mut lines = header.lines();
    while let Some(line) = lines.next() {
        let Some(name) = line.strip_suffix(" {").filter(|name| name.starts_with("struct efadv"))
        else {
            continue;
        };
        let (mut members, mut nested) = (Vec::new(), None);
        for line in lines.by_ref().map(str::trim).take_while(|&line| line != "};") {
            if line == "struct {" {
                nested = Some(Vec::new());
            } else if line.starts_with('}') {
                let outer = member_name(line);
                members
                    .extend(nested.take().unwrap().iter().map(|inner| format!("{outer}.{inner}")));
                members.push(outer.to_owned());
            } else {
                nested.as_mut().unwrap_or(&mut members).push(member_name(line).to_owned());
            }
        }
        found.push((name, members));
    }
    found
}

/// A program that prints everything that rdma-core's header fixes. It also repeats that header's
/// prototypes, which the compiler refuses if they conflict with the ones in force.
fn reporter(header: &str) -> String {
    let mut program = format!("#include <stddef.h>\n#include <{HEADER}>\n");
    let statements = header.split_inclusive(';').map(str::trim);
    let is_prototype =
        |text: &&str| text.ends_with(");") && !text.contains(['{', '#']) && !text.contains("(*");
    for prototype in statements.map(|text| text.trim_start_matches('}')).filter(is_prototype) {
        writeln!(program, "{prototype} /* repeated */").unwrap();
    }
    program += "#define SHOW(value) printf(\"%s = %lld\\n\", #value, (long long)(value))\n";
    program += "int main(void) {\n";
    let constants: BTreeSet<_> = words(header).filter(|word| word.starts_with("EFADV_")).collect();
    for constant in constants {
        writeln!(program, "SHOW({constant});").unwrap();
    }
    for (name, members) in structs(header) {
        writeln!(program, "SHOW(sizeof({name})); SHOW(_Alignof({name}));").unwrap();
        for member in members {
            writeln!(program, "SHOW(offsetof({name}, {member}));").unwrap();
            writeln!(program, "SHOW(sizeof((({name} *)0)->{member}));").unwrap();
        }
    }
    program + "}\n"
}

#[test]
fn every_size_offset_constant_and_prototype_is_that_of_the_newest_release() {
    let program = reporter(&fs::read_to_string(theirs().join(HEADER)).unwrap());
    assert_eq!(program.matches("/* repeated */").count(), 13);
    let source = paths::artifacts().join("efadv-layout.c");
    fs::write(&source, program).unwrap();

    let report = |include: &Path| {
        let program = CProgram::new(&source).flag("-I").flag(include);
        Command::new(program.build()).succeeds().stdout
    };
    let expected = report(&theirs());
    assert!(expected.contains("offsetof(struct efadv_cq_init_attr, ext_mem_dmabuf.fd) = 48"));
    assert_eq!(report(&ours()), expected);
}

#[test]
fn it_compiles_as_c_and_as_cpp_beside_an_old_or_a_new_verbs_h() {
    for release in [Release::System, Release::NEWEST] {
        for language in ["c", "c++"] {
            let mut compiler = Command::new("cc");
            compiler.args(["-fsyntax-only", "-Wall", "-Wextra", "-Werror", "-x", language]);
            compiler.arg("-isystem").arg(release.prefix().join("include"));
            compiler.args(["-include", "stddef.h", "-I"]).arg(ours());
            compiler.args(["-include", HEADER, "/dev/null"]).succeeds();
        }
    }
}
