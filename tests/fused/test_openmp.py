"""Large PyTorch tensors share their loops among PyTorch's own threads."""

import sys
import threading

import pytest
import torch

from tensorops_torch.openmp import run_on_team

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs GNU OpenMP")


def test_a_task_runs_once_on_each_thread():
    thread_ids = []
    run_on_team(lambda: thread_ids.append(threading.get_ident()), torch.get_num_threads())
    assert len(set(thread_ids)) == len(thread_ids) == torch.get_num_threads()


def test_an_interrupt_reaches_the_caller():
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_on_team(interrupt, torch.get_num_threads())


def test_a_forked_child_can_use_the_team_again(run_python):
    program = """
        import os, signal, torch
        from tensorops import MaskedTensor

        torch.set_num_threads(2)
        x = MaskedTensor(torch.ones(2048, 2048), valid=torch.ones(2048, 2048, dtype=torch.bool))
        print(x.sum().item(), flush=True)
        if os.fork() == 0:
            signal.alarm(60)
            print(x.sum().item(), x.values.exp().numel(), flush=True)
            os._exit(0)
        print(os.wait()[1], x.sum().item())
    """
    assert run_python(program).split() == ["4194304.0", "4194304.0", "4194304", "0", "4194304.0"]
