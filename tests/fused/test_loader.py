"""Loading Numba survives a fork, an interrupt, a damaged cache and a broken installation."""

import os
import textwrap

import pytest

PRELUDE = """
import os, signal, sys, threading, time
import numpy, tensorops, tensorops_cpu
x = numpy.arange(50_000, dtype="float32")
masked = tensorops.MaskedTensor(x, valid=x < 3)
def report():
    print(masked.filled(1).sum(), tensorops_cpu.get_status().partition(",")[0], flush=True)
def call_on_import(module, action):
    class Finder:
        def find_spec(self, name, path, target=None):
            if name == module and not calls:
                calls.append(name), action()
    calls = []
    sys.meta_path.insert(0, Finder())
"""
EXPECTED = "50000.0 on"
# One module that `import numba` loads, and one that the first compilation does.
STAGES = ["numba.core.decorators", "numba.cpython.listobj"]


@pytest.fixture
def run_program(run_python):
    def run(program, **env):
        return run_python(PRELUDE + textwrap.dedent(program), os.environ | env).splitlines()

    return run


@pytest.mark.parametrize("module", STAGES)
def test_a_child_forked_while_another_thread_loads_can_run_loops(run_program, module):
    program = f"""
    loading, forking = threading.Event(), threading.Event()
    call_on_import({module!r}, lambda: (loading.set(), forking.wait()))
    os.register_at_fork(before=forking.set)
    threading.Thread(target=masked.filled).start()
    assert loading.wait(100)
    if os.fork() == 0:
        signal.alarm(100), report(), os._exit(0)
    print(os.wait()[1])
    """
    assert run_program(program) == [EXPECTED, "0"]


@pytest.mark.parametrize("module", STAGES)
def test_a_call_after_an_interrupted_one_runs_loops(run_program, module):
    program = f"""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    main = threading.get_ident()
    call_on_import({module!r}, lambda: signal.pthread_kill(main, signal.SIGINT))
    try:
        report()
    except KeyboardInterrupt:
        print("interrupted")
    report()
    """
    assert run_program(program) == ["interrupted", EXPECTED]


def test_a_damaged_or_full_cache_only_costs_a_compilation(run_program, tmp_path):
    program = """
    import pathlib, resource
    from tensorops_cpu import compilation
    def add_one(value):
        return value + 1
    def call():
        loop = compilation.compile_loop(add_one)
        return loop(1), len(loop.stats.cache_hits)
    def damage(suffix, transform):
        (path,) = pathlib.Path(os.environ["NUMBA_CACHE_DIR"]).rglob("*" + suffix)
        path.write_bytes(transform(path.read_bytes()))
    def zero_code(data):
        start = data.index(b"ELF") + 60 if b"ELF" in data else len(data) // 2
        return data[:start] + bytes(200) + data[start + 200 :]
    print(call(), call())
    for suffix in (".nbi", ".nbc"):
        for transform in (lambda data: b"", lambda data: data[:40]):
            damage(suffix, transform), print(call(), call())
    damage(".nbc", zero_code), print(call(), call())
    damage(".nbi", lambda data: b"")
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
    print(call(), call())
    """
    lines = run_program(program, NUMBA_CACHE_DIR=str(tmp_path / "cache"))
    assert lines == ["(2, 0) (2, 1)"] * 6 + ["(2, 0) (2, 0)"]


@pytest.mark.parametrize("error", ["ImportError", "OSError"])
def test_an_incompatible_numba_turns_the_loops_off(run_program, tmp_path, error):
    (tmp_path / "numba.py").write_text(f"raise {error}('incompatible')")
    assert run_program("report()") == ["50000.0 off: incompatible"]


@pytest.mark.parametrize("module", ["importlib.metadata", "tensorops_numpy.arrays"])
def test_a_child_forked_while_another_thread_loads_a_backend_can_use_it(run_python, module):
    program = f"""
    import os, signal, sys, threading, tensorops
    loading, forking = threading.Event(), threading.Event()
    class Finder:
        def find_spec(self, name, path, target=None):
            if name == {module!r}:
                loading.set(), forking.wait()
    sys.meta_path.insert(0, Finder())
    os.register_at_fork(before=forking.set)
    threading.Thread(target=tensorops.get_ops, args=["numpy"]).start()
    assert loading.wait(100)
    if os.fork() == 0:
        signal.alarm(100), print(tensorops.get_ops("numpy").arange(2), flush=True), os._exit(0)
    print(os.wait()[1])
    """
    assert run_python(program).splitlines() == ["[0 1]", "0"]
