"""Which scripts go on after a failed step without having looked."""

import pytest

from gpuyard.core.script_steps import overlooks_failed_steps


@pytest.mark.parametrize(
    "text",
    [
        "srun train\necho done",
        'srun train 2>&1 | tee log\necho "ended with $?; do not kill me"\nexit 0',
        "cd code || exit 1\n# srun a || true\nif [ -f x ]; then\n  srun \\\n train --timeout_s 5\nfi",
        "for seed in 1 2; do srun -n1 train $seed & done\nwait",
        "while read -r seed; do srun train $seed && echo ok; done < seeds",
        "srun torchrun --timeout 60 --kill-after=5 train.py\ndate",
        "module purge || true\nmkdir -p out || :\nsrun train\necho done",
        "if command -v nvidia-smi; then nvidia-smi; fi\nif which python; then echo found; fi\nsrun train\necho done",
        'LAUNCH="srun -n 2"\n$LAUNCH train\necho done',
        "time -p srun train\necho done",
        "/usr/bin/time -v srun train\necho done",
    ],
)
def test_a_script_that_does_not_look(text):
    assert overlooks_failed_steps(text)


@pytest.mark.parametrize(
    "text",
    [
        "python workflow.py",
        "echo 'use; srun train'",
        "srun a || srun b",
        "srun a \\\n  || exit 0",
        "step() { srun $1; }\nif ! step a; then step b; fi",
        "srun a\ncode=$?",
        "srun a | tee log\n[ ${PIPESTATUS[0]} = 0 ]",
        "set +e\nsrun a",
        "for try in 1 2 3; do srun a && break; done",
        "while [ ! -f done ]; do srun a; done",
        "until srun a; do sleep 1; done",
        "srun server &\nsrun client",
        "srun server &\nsrun client\nkill %1\nwait",
        "timeout 1h srun a\nsrun b",
        "cd code && srun a || true",
        "cd code && step || true\nstep() { srun a; }",
        "srun bash -c '\n  cd code\n  rm x' || true",
        'LAUNCH="srun -n 2"\n$LAUNCH server &\n$LAUNCH client',
    ],
)
def test_a_script_that_may_expect_a_step_to_fail(text):
    assert not overlooks_failed_steps(text)
