"""Each peer lives in an environment of its own, made on first use, because their requirements conflict with ours."""

import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
REQUIREMENTS = {
    "d3rlpy": ["torch==2.16.0", "d3rlpy==2.8.1", "mujoco", "imageio"],
    "scope": ["torch==2.16.0", "d3rlpy==2.8.1", "scope-rl==0.2.1"],
    "torchrl": ["torch==2.16.0", "torchrl==0.15.1"],
    "jax": ["jax==0.12.2", "optax"],
    "econml": ["econml==0.17.1"],
    "obp": ["torch==2.16.0", "scikit-learn", "pandas", "matplotlib", "seaborn", "tqdm", "pyyaml", "mypy-extensions"],
}
ALONE = {"obp": ["obp==0.5.7"]}  # without their own requirements, which are for Python 3.10


def python(peer: str) -> Path:
    home = HERE / ".peers" / peer
    interpreter = home / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    if not (home / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([interpreter, "-m", "pip", "install", "--quiet", *REQUIREMENTS[peer]], check=True)
        for package in ALONE.get(peer, ()):
            subprocess.run(
                [interpreter, "-m", "pip", "install", "--quiet", "--no-deps", "--ignore-requires-python", package],
                check=True,
            )
        (home / "installed").touch()
    return interpreter
