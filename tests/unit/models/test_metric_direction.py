import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.metric_direction import lower_is_better
from hypothesis import given
from hypothesis import strategies as st

LOWER = """s/it seconds_per_step time_per_output_token TTFT evalLoss first_token_ms p99_latency val/loss test_error
    per_token_latency ms/token step_s fid_score joules_per_token seconds latency_ms train/step_time error_rate"""
HIGHER = """samples_per_second tokens/s img_sec TFLOPS accuracy GB/s score tokens_per_ms val/acc it/s f1_score reward
    tokens_per_second_per_gpu tokens/gpu/s tokens_per_joule throughput_tokens_per_sec episode_return top1_accuracy"""
UNCLEAR = """peak_memory_gb steps tokens value objective neg_mean_squared_error latency_reduction time_to_accuracy
    accuracy_loss reward_std errors_per_hour_saved loss_scale tokens_per_sample gb -loss 1-accuracy 1/latency"""


@pytest.mark.parametrize(("names", "answer"), [(LOWER, True), (HIGHER, False), (UNCLEAR, None)])
def test_a_name_gives_a_direction_only_where_it_is_plain(names, answer):
    assert {name: lower_is_better(name) for name in names.split()} == dict.fromkeys(names.split(), answer)


@given(st.sampled_from(["", "val_", "train/", "best "]), st.sampled_from([*LOWER.split(), *HIGHER.split()]))
def test_a_splits_name_changes_nothing_and_a_negation_is_never_guessed(prefix, name):
    assert lower_is_better(prefix + name) is lower_is_better(name)
    assert lower_is_better(f"neg_{name}") is None
