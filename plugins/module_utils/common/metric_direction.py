"""Whether a metric's name says that lower or higher is better."""

from __future__ import annotations

import re

_HIGHER = """
    throughput goodput bandwidth busbw algbw bw speed speedup efficiency utilization utilisation mfu hfu tflops pflops
    fps qps rps tps ips wps sps gbps mbps accuracy acc f1 auc auroc auprc map miou iou dice bleu rouge rougel meteor
    psnr ssim ndcg mrr recall precision r2 reward rewards return returns fitness success
"""
_LOWER = """
    latency time runtime walltime duration elapsed delay overhead ttft tpot itl e2el loss losses error errors err
    perplexity ppl wer cer mse rmse mae mape nll fid lpips bpb bpc cost regret brier ece
"""
# These yield to any other word: "fid_score" is lower.
_WEAKLY_HIGHER = "score"
_WORK = """
    sample samples token tokens tok toks image images img imgs it its iter iters iteration iterations step steps frame
    frames request requests req reqs query queries batch batches epoch epochs example examples sentence sentences
    sequence sequences seq words ops flop flops gflop gflops tflop b bytes kb mb gb tb mib gib gbit
"""
_EXPENSE = """
    s sec secs second seconds ms msec millis milliseconds us usec microseconds ns minute minutes hour hours joule joules
    watt dollar dollars usd
"""
# "neg_mean_squared_error" and "latency_reduction" mean the opposite of their other words, and "reward_std" neither.
_QUALIFIERS = """
    neg negative negated minus inv inverse reduction improvement gain saved saving savings drop decrease increase delta
    diff gap std stdev stddev var variance scale false mixed
"""


def lower_is_better(metric: str) -> bool | None:
    """Guess from the name. On None, where it says neither or both, the caller has to ask the user."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", metric).lower()
    words = re.findall(r"[a-z0-9]+|/", spaced)
    # "-loss", "1-accuracy" and "1/latency" are turned round too.
    if _has(words, _QUALIFIERS) or re.match(r"\(?(-|1[-/])", metric):
        return None
    rate = _rate(words)
    directions = {rate} - {None}
    # In "loss_per_reward" only the loss is measured, but "per_token_latency" names what it measures last.
    measured = words[: words.index("per")] if "per" in words[1:] and "latency" not in words else words
    directions |= {lower for lower, known in ((True, _LOWER), (False, _HIGHER)) if _has(measured, known)}
    if directions:
        return directions.pop() if len(directions) == 1 else None
    if _has(measured[-1:], _EXPENSE):
        return True
    return False if _has(measured, _WEAKLY_HIGHER) else None


def _rate(words: list[str]) -> bool | None:
    """Whether a rate is better lower, as "s/it" is and "tokens/s" and "img_sec" are not. None if it is no rate."""
    for index, word in enumerate(words):
        rest = words[index + 1 :]
        divided = rest[:1] in (["per"], ["/"])
        if _has([word], _EXPENSE) and divided:
            return True
        # Without a "per", only a plural is a rate: "step_s" and "first_token_ms" are times.
        plural = word in ("img", "tok", "it") or word.endswith("s")
        if _has([word], _WORK) and (_has(rest, _EXPENSE) if divided else plural and rest[:1] in (["s"], ["sec"])):
            return False
    return None


def _has(words: list[str], known: str) -> bool:
    return not set(words).isdisjoint(known.split())
