//! The fuzz target. The variable `PARSERS` names the group of parsers that gets the inputs.

#![no_main]

use std::sync::LazyLock;

static GROUP: LazyLock<hakase::fuzzing::Group> = LazyLock::new(|| {
    let name = std::env::var("PARSERS").unwrap_or_default();
    let group = hakase::fuzzing::GROUPS.iter().find(|(known, _)| *known == name);
    group.expect("PARSERS must name one of the groups in src/fuzzing/mod.rs").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| GROUP(input));
