//! `save_skill`: stores a module, once it has been seen to import.

use std::fs;
use std::path::Path;
use std::sync::PoisonError;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{DEFAULT_TIMEOUT, Environment, source};
use crate::messages::{ShellState, ToolResult, Toolset};
use crate::sandbox::Access;
use crate::skills::python::{self, Registry};
use crate::tools::programs::Confined;
use crate::tools::{Concurrency, Tool, ToolContext, ToolError, ToolOutput};

/// Save Python that has worked, as a module that later runs can import. A skill of the same name is replaced.
#[derive(Deserialize, JsonSchema)]
pub struct SaveSkill {
    /// A module name, such as csv_summary.
    name: String,
    /// What it does, and the signatures of its functions.
    description: String,
    /// Functions with parameters. Importing it must do no work.
    code: String,
}

impl Tool for SaveSkill {
    const NAME: &str = "save_skill";
    const LANE: Concurrency = Concurrency::Exclusive;
    const TOOLSETS: &[Toolset] = &[Toolset::Python];

    fn summary(&self) -> String {
        self.name.clone()
    }

    fn action(&self, _: &ShellState) -> String {
        format!("# skills/{}.py\n{}", self.name, self.code)
    }

    fn needs(&self) -> Option<&[String]> {
        Some(&[])
    }

    async fn run(self, call: ToolContext) -> Result<ToolOutput, ToolError> {
        let (name, code) =
            (python::module_name(&self.name)?, source(&self.code)?.trim_end().to_owned() + "\n");
        if self.description.trim().is_empty() {
            return Err("The description is empty. Later runs choose a skill by it.".into());
        }
        open_registry(&call, &name, &code)?;
        let module = format!("skills.{name}");
        let trial = async { Environment::open(&call).await?.run(&code, &module, DEFAULT_TIMEOUT).await };
        let trial = call.tracked(&code, Confined::Yes, trial).await?;
        if !trial.ok {
            return Err(format!("The skill was not saved, since it does not import:\n{}", trial.text).into());
        }
        call.blocking(move |call| store(call, &name, &self.description, &code)).await
    }
}

/// The module goes first, so that the registry never names a file that is not there.
fn store(call: &ToolContext, name: &str, description: &str, code: &str) -> Result<ToolResult, ToolError> {
    let _alone = call.services.editing.lock().unwrap_or_else(PoisonError::into_inner);
    let mut registry = open_registry(call, name, code)?;
    registry.put(name, description.trim());
    let write = |file: &str, text: &str| -> Result<(), ToolError> {
        let written = call.write(&call.paths().resolve(file, Access::Write)?, text.as_bytes());
        written.map_err(|error| format!("The skill was not saved: {file} cannot be written: {error}").into())
    };
    let (module, package) = (format!("skills/{name}.py"), "skills/__init__.py");
    write(&module, code)?;
    if !call.paths().workspace().join(package).exists() {
        write(package, "")?;
    }
    write(python::REGISTRY, &registry.text())?;
    let said = format!("Saved {module}. Use it with: from skills.{name} import ...");
    Ok(ToolResult { wrote: Some(module), ..ToolResult::success(said) })
}

/// Fails if saving would destroy something.
fn open_registry(call: &ToolContext, name: &str, code: &str) -> Result<Registry, ToolError> {
    let registry = Registry::read(&call.paths().resolve(python::REGISTRY, Access::Write)?)?;
    if registry.has_comments {
        return Err(
            format!("Saving would drop the comments in {}. Take them out first.", python::REGISTRY).into()
        );
    }
    let module = call.paths().resolve(&format!("skills/{name}.py"), Access::Write)?;
    let is_same = |file: &Path| file.is_file() && fs::read(file).is_ok_and(|old| old == code.as_bytes());
    if module.exists() && !is_same(&module) && registry.skills().all(|skill| skill.name != name) {
        return Err(format!("skills/{name}.py exists and is no saved skill. Choose another name.").into());
    }
    Ok(registry)
}
