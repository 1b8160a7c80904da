//! The `save_skill` tool, which saves a Python module after checking that it can be imported.

use std::fs;
use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{DEFAULT_TIMEOUT, Environment, Place, source};
use crate::messages::{ShellState, ToolResult, Toolset};
use crate::sandbox::Access;
use crate::skills::python::{self, Registry};
use crate::tools::programs::Confined;
use crate::tools::{Concurrency, Tool, ToolContext, ToolError, ToolOutput};

/// Save or replace a module of working Python that later runs can import.
#[derive(Deserialize, JsonSchema)]
pub struct SaveSkill {
    /// Like csv_summary
    name: String,
    /// With its functions' signatures
    description: String,
    /// Importing it must do no work.
    code: String,
}

impl Tool for SaveSkill {
    const NAME: &str = "save_skill";
    const CONCURRENCY: Concurrency = Concurrency::Exclusive;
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

    async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
        let name = python::module_name(&self.name)?;
        let code = source(&self.code)?.trim_end().to_owned() + "\n";
        if self.description.trim().is_empty() {
            return Err("The description is empty. Later runs choose a skill by it.".into());
        }
        open_registry(&context, &name, &code)?;
        let module = format!("skills.{name}");
        let trial = async {
            Environment::open(&context)
                .await?
                .run(&code, Place::OwnProcess { module: &module }, DEFAULT_TIMEOUT)
                .await
        };
        let trial = context.run_tracked(&code, Confined::Yes, trial).await?;
        if !trial.ok {
            return Err(format!("The skill was not saved, since it does not import:\n{}", trial.text).into());
        }
        context.run_with_file_timeout(move |context| store(context, &name, &self.description, &code)).await
    }
}

/// Writes the module and then the registry. In that order, the registry never names a file that does not exist.
fn store(context: &ToolContext, name: &str, description: &str, code: &str) -> Result<ToolResult, ToolError> {
    let _guard = context.services.edit_lock.lock();
    let mut registry = open_registry(context, name, code)?;
    registry.put(name, description.trim());
    let write = |file: &str, text: &str| -> Result<(), ToolError> {
        let written = context.write(&context.paths().resolve(file, Access::Write)?, text.as_bytes());
        written.map_err(|error| format!("The skill was not saved: {file} cannot be written: {error}").into())
    };
    let module = format!("skills/{name}.py");
    let package = "skills/__init__.py";
    write(&module, code)?;
    if !context.paths().workspace().join(package).exists() {
        write(package, "")?;
    }
    write(python::REGISTRY, &registry.text())?;
    let message = format!("Saved {module}. Use it with: from skills.{name} import ...");
    Ok(ToolResult { wrote: Some(module), ..ToolResult::success(message) })
}

/// Reads the registry. It fails if saving would destroy the registry's comments or a file that is not a saved
/// skill.
fn open_registry(context: &ToolContext, name: &str, code: &str) -> Result<Registry, ToolError> {
    let registry = Registry::read(&context.paths().resolve(python::REGISTRY, Access::Write)?)?;
    if registry.has_comments {
        return Err(
            format!("Saving would drop the comments in {}. Take them out first.", python::REGISTRY).into()
        );
    }
    let module = context.paths().resolve(&format!("skills/{name}.py"), Access::Write)?;
    let is_same = |file: &Path| file.is_file() && fs::read(file).is_ok_and(|old| old == code.as_bytes());
    if module.exists() && !is_same(&module) && registry.skills().all(|skill| skill.name != name) {
        return Err(format!("skills/{name}.py exists and is no saved skill. Choose another name.").into());
    }
    Ok(registry)
}
