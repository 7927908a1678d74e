"""Checks, tests, benchmarks and docs. Plain `nox` runs what CI runs."""

import shutil
from pathlib import Path

import nox

nox.options.sessions = ["tests", "cluster"]
nox.options.reuse_venv = "yes"

PROJECT = nox.project.load_toml("pyproject.toml")


def install(session: nox.Session, *groups: str) -> None:
    """Install the project, editable, with the development tools and other dependency groups."""
    session.install(
        *nox.project.dependency_groups(PROJECT, "dev", *groups),
        *("--editable", ".[all,test,bfloat16,dask,examples,marray,metatensor]"),
        *("--editable", "examples/strict_backend"),
    )


@nox.session
def tests(session: nox.Session) -> None:
    """Run the linters, mypy and every test that needs no download and no cluster."""
    install(session)
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("lint-imports", "--no-cache")
    session.run("mypy")
    session.run("pytest", "--numprocesses=2", *session.posargs)


@nox.session
def cluster(session: nox.Session) -> None:
    """Run the tests that start a Dask cluster and several JAX processes, on loopback."""
    # Installing takes longer than these tests, so they borrow the environment of `tests`.
    own = Path(session.virtualenv.location)
    borrowed = own.with_name("tests") / Path(session.bin).relative_to(own)
    pytest = shutil.which("pytest", path=borrowed)
    if pytest is None:
        install(session)
    session.run(
        pytest or "pytest", "-m", "cluster", "tests/cluster", *session.posargs, external=True
    )


@nox.session
def model(session: nox.Session) -> None:
    """Check the examples and `load` on real weights. It downloads 870 MB, using HF_*."""
    install(session, "model")
    session.run("pytest", "-m", "model", "tests/examples", "tests/serialization", *session.posargs)


@nox.session
def bench(session: nox.Session) -> None:
    """Time tensorops beside its peers. `nox -s bench -- --help` lists the parts."""
    install(session, "bench")
    session.run("python", "-m", "benchmarks", *session.posargs)


@nox.session
def docs(session: nox.Session) -> None:
    """Build the manual into `site`. A warning is an error."""
    session.install(*nox.project.dependency_groups(PROJECT, "docs"))
    session.run("mkdocs", "build", *session.posargs, env={"NO_MKDOCS_2_WARNING": "1"})


@nox.session(reuse_venv=False)
@nox.parametrize(
    ("source", "extra"),
    [*[("wheel", extra) for extra in ("", "torch", "jax", "all")], ("sdist", ""), ("git", "all")],
)
def installs(session: nox.Session, source: str, extra: str) -> None:
    """Install as a user would, in a fresh environment, and run the demo from another directory."""
    checkout, scratch = Path.cwd(), Path(session.create_tmp()).resolve()
    if source == "git":
        url = f"git+{checkout.as_uri()}"
    else:
        session.install("build")
        session.run("python", "-m", "build", f"--{source}", "--outdir", scratch, silent=True)
        url = next(scratch.glob("tensorops-*")).as_uri()
    session.install(f"tensorops[{extra}] @ {url}")
    session.chdir(scratch)
    session.run("tensorops", "demo")
