//! Runs the Python scripts that create the virtual environment, install packages into it, and run code in it.
//!
//! All of them run in the sandbox, because the environment lies where an agent's commands can change it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::cell;
use super::packages::package_of;
use crate::messages::ToolResult;
use crate::messages::text::{one_line, tail};
use crate::sandbox::{Access, Exit, Network, PathPolicy, ProcessSpec};
use crate::tools::exec::not_started;
use crate::tools::{ToolContext, ToolError};

const PROVIDE: &str = include_str!("provide.py");
const IMPORTS: &str = include_str!("imports.py");
const KERNEL: &str = include_str!("kernel.py");

/// The possible folders of the environment. The second is used if the workspace's `.venv` is the user's own.
const FOLDERS: [&str; 2] = [".venv", ".venv-hakase"];
const MAX_INSTALLS: usize = 12;
const HELPER_TIMEOUT: Duration = Duration::from_secs(600);

/// Where code runs.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    /// In the agent's kernel, among the variables of its earlier calls.
    Kernel,
    /// In a process that ends with the call, as the module of this name.
    OwnProcess { module: &'a str },
}

/// The workspace's Python virtual environment, as one call uses it.
pub struct Environment<'a> {
    context: &'a ToolContext,
    folder: PathBuf,
    /// The modules whose installation was tried in this call.
    tried: Vec<String>,
    /// The notes that are appended to the output for the model.
    notes: Vec<String>,
}

impl<'a> Environment<'a> {
    /// Opens the environment, and creates it on first use.
    pub async fn open(context: &'a ToolContext) -> Result<Self, ToolError> {
        let writable = context.paths().resolve(".", Access::Write).ok();
        let base = writable.as_deref().or(context.paths().temp()).unwrap_or(context.paths().workspace());
        let [usual, spare] = FOLDERS.map(|name| base.join(name));
        let is_empty = |folder: &Path| folder.read_dir().is_ok_and(|mut names| names.next().is_none());
        let is_free =
            usual.symlink_metadata().is_err() || is_empty(&usual) || usual.join("hakase.lock").exists();
        let uses_usual = is_free && !usual.is_symlink();
        let user_venv = (!uses_usual).then(|| usual.clone());
        let folder = if uses_usual { usual } else { spare };
        let environment = Self { context, folder, tried: Vec::new(), notes: Vec::new() };
        if !environment.folder.join("hakase.ready").exists() || !environment.python().exists() {
            let user_venv = user_venv.map(|folder| folder.display().to_string()).unwrap_or_default();
            let made = environment.run_setup("make", &[&user_venv], Network::AsSet).await;
            made.map_err(|cause| format!("Python's environment could not be made: {cause}"))?;
        }
        Ok(environment)
    }

    /// Installs the packages that `code` imports, and then runs it.
    pub async fn run(
        mut self,
        code: &str,
        place: Place<'_>,
        timeout: Duration,
    ) -> Result<ToolResult, ToolError> {
        let context = self.context;
        let script = context
            .services
            .sandbox
            .exchange_file()
            .and_then(|file| file.with_contents(code))
            .map_err(not_started)?;
        let kernel = matches!(place, Place::Kernel).then(|| context.services.kernels.of(&context.agent));
        let mut lease = match &kernel {
            Some(kernel) => Some(kernel.lease().await),
            None => None,
        };
        let import_path =
            lease.as_ref().and_then(|lease| lease.as_ref()).map(|running| running.import_path.clone());
        if let Some(module) = self.install_imports(&script.name(), &import_path.unwrap_or_default()).await? {
            return Ok(
                self.annotate(ToolResult::failure(format!("Nothing was run: there is no module {module}.")))
            );
        }

        let module = if let Place::OwnProcess { module } = place { module } else { "__main__" };
        let spec = self.process_spec(self.python(), &["-u", "-c", KERNEL, module], Network::AsSet)?;
        let (result, missing_module) =
            cell::run(context, lease.as_deref_mut(), spec, &script.name(), timeout).await?;
        // The code has had its effects up to that import, so only the model can say whether to run it again.
        if let Some(module) = missing_module
            && self.install(&module).await
        {
            self.notes
                .push("the code was not run again; what it did before that import has happened".to_owned());
        }
        Ok(self.annotate(result))
    }

    /// Installs what a script imports. Returns a module that it is sure to need, and that could not be installed.
    async fn install_imports(
        &mut self,
        script: &str,
        import_path: &[String],
    ) -> Result<Option<String>, ToolError> {
        let args: Vec<&str> =
            ["-c", IMPORTS, script].into_iter().chain(import_path.iter().map(String::as_str)).collect();
        let missing = self
            .run_helper(&self.process_spec(self.python(), &args, Network::AsSet)?)
            .await
            .unwrap_or_default();
        for (need, module) in missing.lines().filter_map(|line| line.split_once(' ')) {
            if matches!(need, "needed" | "wanted") && !self.install(module).await && need == "needed" {
                return Ok(Some(module.to_owned()));
            }
        }
        Ok(None)
    }

    /// Installs the package that provides a module, and returns whether the module should now be importable.
    async fn install(&mut self, module: &str) -> bool {
        let is_name = module.starts_with(|c: char| c.is_ascii_alphabetic())
            && module.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_name || self.tried.iter().any(|tried| tried == module) {
            return false;
        }
        let package = match package_of(module, self.context.paths().workspace()) {
            Ok(package) => package,
            Err(reason) => {
                self.tried.push(module.to_owned());
                self.notes.push(format!("{module} was not installed: {reason}"));
                return false;
            }
        };
        let installed = if !self.context.services.sandbox.config.allow_pip_install {
            Err("sandbox.allow_pip_install is false, and only the user can change that".to_owned())
        } else if self.tried.len() >= MAX_INSTALLS {
            Err(format!("one call installs at most {MAX_INSTALLS} packages"))
        } else {
            self.run_setup("install", &[module, &package], Network::Open).await
        };
        self.tried.push(module.to_owned());
        self.notes.push(match &installed {
            Ok(_) => format!("installed {package}"),
            Err(cause) => format!("{package} was not installed: {cause}"),
        });
        installed.is_ok()
    }

    /// Runs `provide.py` with the action `make` or `install`.
    async fn run_setup(&self, action: &str, more: &[&str], network: Network) -> Result<String, String> {
        let folder = self.folder.display().to_string();
        let args = [&["-I", "-c", PROVIDE, action, &folder], more].concat();
        self.run_helper(
            &self.process_spec("python3".into(), &args, network).map_err(|problem| problem.to_string())?,
        )
        .await
    }

    /// Runs a helper script to its end, and returns its output or the reason why it failed.
    async fn run_helper(&self, spec: &ProcessSpec) -> Result<String, String> {
        match tokio::time::timeout(HELPER_TIMEOUT, self.context.services.keeper_pool.run(spec)).await {
            Ok(Ok((Exit::Code(0), output))) => Ok(output),
            Ok(Ok((Exit::NotStarted(cause), _))) => {
                Err(format!("python3 cannot be started ({cause}). The user has to install it."))
            }
            Ok(Ok((_, output))) => Err(one_line(tail(output.trim(), 400), 400)),
            Ok(Err(error)) => Err(error.to_string()),
            Err(_) => Err(format!("it took more than {} s", HELPER_TIMEOUT.as_secs())),
        }
    }

    /// Builds a confined process that runs in the workspace.
    fn process_spec(
        &self,
        program: PathBuf,
        args: &[&str],
        network: Network,
    ) -> Result<ProcessSpec, ToolError> {
        // pandas leaves out the columns that do not fit the width.
        let env = [
            ("COLUMNS", "200"),
            ("MPLBACKEND", "Agg"),
            ("PYTHONIOENCODING", "utf-8"),
            ("PYTHONDONTWRITEBYTECODE", "1"),
        ];
        let spec = ProcessSpec {
            program,
            args: args.iter().map(|arg| (*arg).to_owned()).collect(),
            folder: self.context.paths().workspace().to_owned(),
            env: env.map(|(name, value)| (name.to_owned(), value.to_owned())).into(),
            ..ProcessSpec::default()
        };
        self.context.confine(spec, network)
    }

    /// Returns the Python of hakase's environment in this workspace, if it has been made.
    pub fn existing_python(paths: &PathPolicy) -> Option<String> {
        let is_ready = |folder: &&str| paths.workspace().join(folder).join("hakase.ready").exists();
        FOLDERS.into_iter().find(is_ready).map(|folder| format!("{folder}/bin/python"))
    }

    fn python(&self) -> PathBuf {
        self.folder.join("bin/python")
    }

    fn annotate(self, mut result: ToolResult) -> ToolResult {
        result.text.extend(self.notes.iter().map(|note| format!("\n[{note}]")));
        result
    }
}
