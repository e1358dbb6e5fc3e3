"""Compiles the hot modules with mypyc. Without a C compiler, the same sources run interpreted."""

import os
import runpy
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path

from setuptools import setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError, ExecError, PlatformError

# Inside src/xce. A module that defines msgspec Structs cannot be compiled.
COMPILED = [
    "analysis/observers.py",
    "analysis/report/breakdowns.py",
    "analysis/totals.py",
    "core/backfill.py",
    "core/bookings.py",
    "core/calendar.py",
    "core/classes.py",
    "core/demand.py",
    "core/endings.py",
    "core/engine.py",
    "core/gpus.py",
    "core/holdings.py",
    "core/hosts.py",
    "core/jobs.py",
    "core/ledger.py",
    "core/limits.py",
    "core/moves.py",
    "core/neighbours.py",
    "core/occupancy.py",
    "core/outlook.py",
    "core/picker.py",
    "core/picker_set.py",
    "core/placement.py",
    "core/preemption.py",
    "core/profiles.py",
    "core/projects.py",
    "core/queries.py",
    "core/rooms.py",
    "core/saving.py",
    "core/session.py",
    "core/slurm_backfill.py",
    "core/spans.py",
    "core/standings.py",
    "core/terms.py",
    "core/timeline.py",
    "core/view.py",
    "pickers/fairshare.py",
    "pickers/index.py",
    "pickers/keyed.py",
    "pickers/multifactor.py",
    "pickers/timed.py",
    "sim/cluster.py",
    "sim/gate.py",
    "replay/player.py",
    "workloads/swf.py",
]

guard = runpy.run_path("src/xce/compiled.py")


class BuildWithManifest(build_ext):
    """Lists what was compiled, from which source, so that a stale binary is never loaded."""

    def build_extension(self, extension):
        if self.compiler.compiler_type == "unix":  # inline more within the one library, and call out directly
            flags = ["-fno-semantic-interposition", "-fno-plt", "-finline-limit=120"]
            extension.extra_compile_args = [*extension.extra_compile_args, *flags]
        super().build_extension(extension)

    def run(self):
        package = Path("src" if self.inplace else self.build_lib, "xce")
        manifest = package / guard["MANIFEST"]
        manifest.unlink(missing_ok=True)
        try:
            super().run()
        except (CCompilerError, ExecError, PlatformError, OSError) as error:
            self.warn(f"XCE will run interpreted, which is slower, since it could not be compiled: {error}")
            return
        for binary in package.rglob("*.so"):
            source = binary.with_name(binary.name.split(".")[0] + ".py")
            if source.exists() and source.relative_to(package).as_posix() not in COMPILED:
                binary.unlink()  # left by a build that compiled more
        manifest.write_text(manifest_text)


def extensions():
    """Translating to C is slow, and an installer runs this file several times: do it only to compile."""
    if os.environ.get("XCE_INTERPRETED") == "1" or {"egg_info", "dist_info", "sdist"} & set(sys.argv):
        return []
    compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC") or "cc")[0]
    if not shutil.which(compiler):
        print(f"warning: XCE will run interpreted, which is slower, for lack of {compiler}", file=sys.stderr)
        return []
    from mypyc.build import mypycify

    # Only the compiled modules must type-check here: the build has few of the others' dependencies.
    options = ["--config-file=", "--follow-imports=silent", "--ignore-missing-imports"]
    return mypycify(
        [*options, *(f"src/xce/{source}" for source in COMPILED)], group_name="xce.hot", debug_level="0"
    )


manifest_text = "".join(guard["manifest_line"](source) for source in COMPILED)
setup(ext_modules=extensions(), cmdclass={"build_ext": BuildWithManifest})
