"""hakase as an agent of Harbor, which runs Terminal-Bench, SWE-bench and other benchmarks. `run-harbor` starts it."""

# Harbor has no type information.
# mypy: disable-error-code="import-not-found, misc"

import json
import shlex
import tempfile
from pathlib import Path
from typing import Any

import certifi
from harbor.agents.capabilities import AgentCapabilities
from harbor.agents.installed.base import BaseInstalledAgent
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext

# The home holds the key, so it lies outside the logs that Harbor keeps and uploads.
FOLDER = "/installed-agent"
# A task's own config.json is not meant for hakase.
HAKASE = f"HAKASE_HOME={FOLDER}/home HAKASE_IGNORE_WORKSPACE_CONFIG=1 {FOLDER}/hakase"
SESSION = "trial"
# For each provider, as Harbor names it: hakase's name, and the variables that may hold its key.
PROVIDERS = {
    "anthropic": ("anthropic", ["ANTHROPIC_API_KEY"]),
    "openai": ("openai", ["OPENAI_API_KEY"]),
    "gemini": ("gemini", ["GEMINI_API_KEY", "GOOGLE_API_KEY"]),
    "google": ("gemini", ["GEMINI_API_KEY", "GOOGLE_API_KEY"]),
    "openrouter": ("openrouter", ["OPENROUTER_API_KEY"]),
    "openai-compatible": ("openai-compatible", []),
}
# The container is the sandbox, nobody answers a question, and nothing is kept for another session.
SETTINGS: dict[str, Any] = {
    "sandbox": {"mode": "off", "pass_env": ["*"]},
    "approval": {"mode": "allow"},
    "undo": {"max_files": 0},
    "toolsets": ["files", "exec", "delegate", "vision", "tasks", "skills"],
    # Some images have no certificates.
    "ca_file": f"{FOLDER}/certificates.pem",
}


class Hakase(BaseInstalledAgent):
    """Takes the options `binary`, which is a static Linux build, and `config`, which holds further settings."""

    capabilities = AgentCapabilities(atif=True, native_config=True, mcp_servers=True, skills=True)

    def __init__(self, *arguments: Any, binary: str = "", **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.binary = Path(binary)
        if not self.binary.is_file():
            raise ValueError("name a static Linux build of hakase with --agent-kwarg binary=PATH")
        self.model_settings = self.settings_of_model()

    @staticmethod
    def name() -> str:
        return "hakase"

    def get_version_command(self) -> str:
        return f"{HAKASE} --version"

    def parse_version(self, stdout: str) -> str:
        return stdout.split()[-1]

    def settings_of_model(self) -> dict[str, str]:
        prefix, _, model = (self.model_name or "").partition("/")
        if prefix not in PROVIDERS or not model:
            raise ValueError(f"name the model as PROVIDER/MODEL, where PROVIDER is one of {', '.join(PROVIDERS)}")
        provider, variables = PROVIDERS[prefix]
        key, address = self._get_env("HAKASE_API_KEY", *variables), self._get_env("HAKASE_BASE_URL")
        if variables and not key:
            raise ValueError(f"set {variables[0]} to your key")
        if not variables and not address:
            raise ValueError("set HAKASE_BASE_URL to the server's address, as a container reaches it")
        settings = {"provider": provider, "model_name": model, "api_key": key, "base_url": address}
        return {name: value for name, value in settings.items() if value}

    def settings(self) -> dict[str, Any]:
        servers = {
            server.name: {"command": server.command, "args": server.args} if server.command else {"url": server.url}
            for server in self.mcp_servers
        }
        skills = [self.skills_dir] if self.skills_dir else []
        given = self.config_source or {}
        own = json.loads(given.read_text(encoding="utf-8-sig")) if isinstance(given, Path) else given
        return {**SETTINGS, **self.model_settings, "mcpServers": servers, "skill_dirs": skills, **own}

    async def install(self, environment: BaseEnvironment) -> None:
        await environment.upload_file(self.binary, f"{FOLDER}/hakase")
        await environment.upload_file(certifi.where(), SETTINGS["ca_file"])
        await self.exec_as_root(
            environment, f"chmod 1777 {FOLDER} && chmod 755 {FOLDER}/hakase && chmod 644 {FOLDER}/*.pem"
        )
        await self.exec_as_agent(environment, f"mkdir -p -m 700 {FOLDER}/home")
        await self.upload_text(environment, json.dumps(self.settings()), f"{FOLDER}/home/config.json")

    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        logs = shlex.quote(str(self.environment_logs_dir))
        await self.upload_text(environment, self.render_instruction(instruction), f"{FOLDER}/instruction")
        try:
            await self.exec_as_agent(
                environment, f"{HAKASE} run - --session {SESSION} --json < {FOLDER}/instruction | tee {logs}/events.jsonl"
            )
        finally:
            # A time-out cancels only our wait. The run must not go on while its work is graded.
            stop = f"{HAKASE} sessions list | grep -q ' running ' && {HAKASE} stop {SESSION}"
            await environment.exec(f"{stop}; {HAKASE} sessions export {SESSION} --format atif > {logs}/trajectory.json")

    async def upload_text(self, environment: BaseEnvironment, text: str, path: str) -> None:
        """Writes a file that only the agent's user can read. The text is in no command line, which Harbor would log."""
        with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            await environment.upload_file(file.name, path)
        user = (await self.exec_as_agent(environment, "id -u")).stdout.strip()
        await self.exec_as_root(environment, f"chown {int(user)} {path} && chmod 600 {path}")

    def populate_context_post_run(self, context: AgentContext) -> None:
        file = self.logs_dir / "trajectory.json"
        # A run that could not start has no session, and so no trajectory.
        if not file.is_file() or not file.stat().st_size:
            return
        totals = json.loads(file.read_text(encoding="utf-8"))["final_metrics"]
        context.n_input_tokens = totals["total_prompt_tokens"]
        context.n_cache_tokens = totals["total_cached_tokens"]
        context.n_output_tokens = totals["total_completion_tokens"]
        context.cost_usd = totals["total_cost_usd"]
