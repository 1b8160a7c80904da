"""An environment for Harbor that needs no container engine: a scratch root, with this machine's programs, under bwrap."""

import asyncio
import shutil
import tempfile
from pathlib import Path

from harbor.environments.base import BaseEnvironment, ExecResult


class Local(BaseEnvironment):
    @staticmethod
    def type():
        return "local"

    def _validate_definition(self):
        pass

    async def start(self, force_build):
        self.root = Path(tempfile.mkdtemp())
        for folder in ("app", "root", "tmp", "logs/agent", "logs/verifier", "logs/artifacts"):
            (self.root / folder).mkdir(parents=True)
        (self.root / "app/config.json").write_text('{"provider": "aws", "model_name": "of-the-task"}')

    async def stop(self, delete):
        shutil.rmtree(self.root)

    def inside(self, path):
        return self.root / str(path).lstrip("/")

    async def upload_file(self, source_path, target_path):
        shutil.copy(source_path, self.inside(target_path))

    async def upload_dir(self, source_dir, target_dir):
        shutil.copytree(source_dir, self.inside(target_dir), dirs_exist_ok=True)

    async def download_file(self, source_path, target_path):
        shutil.copy(self.inside(source_path), target_path)

    async def download_dir(self, source_dir, target_dir):
        shutil.copytree(self.inside(source_dir), target_dir, dirs_exist_ok=True)

    async def exec(self, command, cwd=None, env=None, timeout_sec=None, user=None):
        system = [word for path in ("/usr", "/bin", "/lib", "/lib64", "/etc") for word in ("--ro-bind-try", path, path)]
        process = await asyncio.create_subprocess_exec(
            shutil.which("bwrap"), "--bind", self.root, "/", *system, "--dev", "/dev", "--bind", "/proc", "/proc",
            "--chdir", cwd or "/app", "bash", "-c", command,
            env={"PATH": "/usr/bin:/bin", "HOME": "/root", "DB_PASSWORD": "of-the-task", **(self._merge_env(env) or {})},
            stdin=asyncio.subprocess.DEVNULL, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.PIPE,
        )
        stdout, stderr = await process.communicate()
        return ExecResult(stdout=stdout.decode(), stderr=stderr.decode(), return_code=process.returncode)
