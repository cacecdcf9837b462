"""Ships the configs, the tools and the model index as mmfish/.mim, where mim looks for them."""

import shutil
from contextlib import suppress
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

SHIPPED = "configs", "tools", "model-index.yml"


class BuildWithConfigsAndTools(build_py):
    def run(self) -> None:
        super().run()
        mim = Path("." if self.editable_mode else self.build_lib, "mmfish", ".mim")
        # What an earlier build left may since have been deleted or renamed.
        shutil.rmtree(mim, ignore_errors=True)
        mim.mkdir(parents=True)
        for path in map(Path, SHIPPED):
            if self.editable_mode:
                with suppress(OSError):  # Windows may forbid links, which only mim needs
                    (mim / path).symlink_to("../.." / path, path.is_dir())
            elif path.is_dir():
                shutil.copytree(path, mim / path, ignore=shutil.ignore_patterns("__pycache__"))
            else:
                shutil.copy(path, mim)


setup(cmdclass={"build_py": BuildWithConfigsAndTools})
