//! Finds the package that provides a Python module.
//!
//! A package is installed automatically only if it is well known or if the project declares it, because anybody can
//! publish a package under a misspelt or an invented name.

use std::fs;
use std::path::Path;

use crate::messages::text::did_you_mean;
use crate::workspace::read_text;

const WELL_KNOWN: &str = include_str!("packages.txt");
const MANIFESTS: &[&str] =
    &["pyproject.toml", "Pipfile", "setup.cfg", "setup.py", "environment.yml", "environment.yaml"];
/// In a manifest, package names follow a heading or a key that contains one of these.
const LIST_NAMES: &[&str] = &["dependenc", "require", "packages]"];

/// Returns the package to install for a module. The error tells the model why there is none.
pub fn package_of(module: &str, workspace: &Path) -> Result<String, String> {
    if let Some((_, package)) = well_known().find(|(name, _)| *name == module) {
        return Ok(package.to_owned());
    }
    let wanted = normalise(module);
    let spellings = [format!("python-{wanted}"), format!("py{wanted}"), wanted];
    declared(workspace).into_iter().find(|package| spellings.contains(package)).ok_or_else(|| {
        let nearest = did_you_mean(module, well_known().map(|(name, _)| name));
        format!(
            "it is neither a well-known package nor among the project's requirements{nearest} If you are sure of \
             the package's name, add it to requirements.txt"
        )
    })
}

/// Returns each well-known module with the name of its package.
fn well_known() -> impl Iterator<Item = (&'static str, &'static str)> {
    let words = WELL_KNOWN.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace);
    words.map(|word| word.split_once('=').unwrap_or((word, word)))
}

/// Returns the packages that the project's requirements files and manifests take from a package index.
fn declared(workspace: &Path) -> Vec<String> {
    let names_in =
        |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut packages = Vec::new();
    for file in names_in(workspace).chain(names_in(&workspace.join("requirements"))) {
        let name = file.strip_prefix(workspace).unwrap_or(&file).to_string_lossy().to_lowercase();
        if name.contains("requirements") && (name.ends_with(".txt") || name.ends_with(".in")) {
            packages.extend(read_text(&file).lines().filter_map(requirement));
        } else if MANIFESTS.iter().any(|manifest| name.eq_ignore_ascii_case(manifest)) {
            packages.extend(in_manifest(&read_text(&file)));
        }
    }
    packages
}

/// Returns the packages that a manifest lists. The same code reads TOML, INI, YAML and Python, since each lists
/// packages in a table or under a key.
fn in_manifest(text: &str) -> Vec<String> {
    let names_list =
        |words: &str| LIST_NAMES.iter().any(|name| words.contains(name)) && !words.contains("python");
    let mut packages = Vec::new();
    let mut is_in_table = false;
    let mut list_indent = None;
    for line in text.lines().filter(|line| !line.trim().is_empty() && !line.trim_start().starts_with('#')) {
        let words = line.trim();
        let indent = line.len() - line.trim_start().len();
        let (key, value) = words.split_once(['=', ':']).unwrap_or(("", words));
        let quoted = |text: &str| {
            text.split(['"', '\'']).skip(1).step_by(2).filter_map(requirement).collect::<Vec<_>>()
        };
        if list_indent.is_some_and(|outer| indent <= outer) && !words.starts_with('-') {
            list_indent = None;
        }
        if words.starts_with('[') {
            is_in_table = names_list(words);
        } else if list_indent.is_some() && words.contains(['"', '\'']) {
            packages.extend(quoted(words));
        } else if list_indent.is_some() {
            packages.extend(requirement(words.trim_start_matches("- ")));
        } else if names_list(key) || (is_in_table && value.trim_start().starts_with('[')) {
            list_indent = Some(indent);
            packages.extend(quoted(value));
        } else if is_in_table && !["git", "path", "url"].iter().any(|source| value.contains(source)) {
            packages.extend(requirement(key));
        }
    }
    packages
}

/// Returns the package name in a line such as `Pillow[xmp]>=10`, or `None` if the line is an option, a path or a
/// URL.
fn requirement(line: &str) -> Option<String> {
    let line = line.split(['#', ';']).next()?.trim();
    let name = line.split(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c)).next()?;
    (name.starts_with(|c: char| c.is_ascii_alphabetic()) && !line.contains(['@', '/']))
        .then(|| normalise(name))
}

fn normalise(name: &str) -> String {
    name.to_lowercase().replace(['_', '.'], "-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_manifest_gives_its_packages_and_none_of_its_other_words() {
        for manifest in [
            "[project]\nname = \"own\"\nrequires-python = \"py\"\ndependencies = [\n  \"One_A>=1\",\n  \"x @ git+https://a\",\n]\nreadme = \"b\"\n[dependency-groups]\ndev = [\"two\"]",
            "[tool.poetry]\nname = \"own\"\n[tool.poetry.dependencies]\none-a = \"^1\"\nx = { path = \"../x\" }\ntwo = \"*\"",
            "[options]\r\ninstall_requires =\r\n    one.a>=1\r\n    two\r\nzip_safe = no\r\n",
            "name: own\ndependencies:\n- one-a=1\n- two\nprefix: b",
            "setup(\n    name='own',\n    install_requires=['one-a', 'two'],\n    author='b',\n)",
        ] {
            assert_eq!(in_manifest(manifest), ["one-a", "two"], "{manifest}");
        }
    }
}
