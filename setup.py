import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
VERSION = re.findall(r'__version__ = "(.+)"', (HERE / "einet/__init__.py").read_text("utf-8"))[0]
ONNX = ["tf2onnx>=1.17", "onnxruntime>=1.20"]
RAY = ["ray[tune]>=2.61"]
WANDB = ["wandb>=0.32"]
SIMPY = ["simpy>=4.1"]
DOCS = ["mkdocs>=1.6,<2", "mkdocs-material>=9.6", "mkdocstrings[python]>=1"]
PLOT = ["matplotlib>=3.9", "pillow>=10"]

setup(
    name="einet",
    version=VERSION,
    description='Permutation-equivariant Q-learning for "pick K of N items, step after step"',
    long_description=(HERE / "README.md").read_text("utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.11",
    packages=find_packages(
        include=["einet", "einet.*", "envs", "envs.*", "run", "einet_benchmarks*"],
        exclude=["einet_benchmarks.studies"],  # They need the data and examples of a checkout.
    ),
    package_data={"einet": ["py.typed"], "einet.trained.reports": ["*.jinja"]},
    install_requires=[
        "absl-py>=2.1",
        "cloudpickle>=3",
        "cmaes>=0.13",
        "gymnasium>=1.2",
        "jinja2>=3.1",
        "numpy>=2.2",
        "pyarrow>=20",
        "python-dateutil>=2.9",
        "pyyaml>=6",
        "rich>=13",
        "scipy>=1.13",
        "tensorboard>=2.22",
        "tensorflow>=2.22,<3",
        "webencodings>=0.5.1",
        "xopen>=2.1",
    ],
    extras_require={
        "plot": PLOT,
        "onnx": ONNX,
        "ray": RAY,
        "simpy": SIMPY,
        "wandb": WANDB,
        "benchmark": ["stable-baselines3>=2.6"],
        "cuda": ["tensorflow[and-cuda]>=2.22,<3"],
        "dev": [
            *DOCS,
            *PLOT,
            *ONNX,
            *RAY,
            *SIMPY,
            *WANDB,
            "lbforaging",
            "mpe2",
            "mypy",
            "pytest",
            "pytest-xdist",
            "ruff",
            "types-python-dateutil",
            "types-PyYAML",
        ],
    },
    entry_points={"console_scripts": ["einet = run.__main__:console"]},
)
