"""Made-up logs in nccl-tests' layout, for the cases that no capture shows."""

from gpuyard.formats.nccl.log.reader import parse_log
from gpuyard.formats.nccl.verdict import Expectation, judge

GIB = 1 << 30
HEADER = """\
#                                                              out-of-place                       in-place
#       size         count      type   redop    root     time   algbw   busbw #wrong     time   algbw   busbw #wrong
#        (B)    (elements)                               (us)  (GB/s)  (GB/s)            (us)  (GB/s)  (GB/s)
"""
FOOTER = "# Out of bounds values : 0 OK\n# Avg bus bandwidth    : 80.0772\n#\n"
# Not made up: the figures that Google publishes for two A3 High nodes.
A3_TABLE = f"""{HEADER}\
   268435456      67108864     float     sum      -1   6606.2   40.63   76.19    N/A   6677.1   40.20   75.38    N/A
   536870912     134217728     float     sum      -1    12751   42.10   78.95    N/A    12742   42.13   79.00    N/A
  1073741824     268435456     float     sum      -1    25856   41.53   77.86    N/A    26198   40.99   76.85    N/A
  2147483648     536870912     float     sum      -1    50543   42.49   79.67    N/A    50495   42.53   79.74    N/A
  4294967296    1073741824     float     sum      -1    97723   43.95   82.41    N/A    95952   44.76   83.93    N/A
  8589934592    2147483648     float     sum      -1   189701   45.28   84.90    N/A   187167   45.89   86.05    N/A
{FOOTER}"""
OWN_TEST = "# gpuyard collective test: device=CPU backend=gloo torch=2.6.0\n"


def row(size=GIB, busbw=100.0, ranks=4, wrong="0", in_place_wrong="0", datatype="float"):
    algbw = busbw / (2 * (ranks - 1) / ranks) if ranks > 1 else 500
    group = f"  {size / algbw / 1000:7.1f}  {algbw:6.2f}  {busbw if ranks > 1 else 0:6.2f}"
    return f"{size:12}  {size // 4:12}  {datatype:>8}     sum      -1{group}  {wrong:>5}{group}  {in_place_wrong:>5}\n"


def log(busbw=100.0, hosts=("a1", "a2"), each=2, sizes=(GIB // 2, GIB), name="all_reduce", model="H100", rows=None):
    places = [host for host in hosts for _ in range(each)]
    return "".join(
        [
            f"# Collective test starting: {name}_perf\n",
            f"# nThread 1 nGpus 1 minBytes {sizes[0]} maxBytes {sizes[-1]} step: 2(factor) iters: 20 validation: 1\n",
            "#\n# Using devices\n",
            *(
                f"#  Rank {rank:2} Group  0 Pid {100 + rank:6} on {host:>10} device  0 [0000:1b:00] {model}\n"
                for rank, host in enumerate(places)
            ),
            HEADER,
            *([row(size, busbw, len(places)) for size in sizes] if rows is None else rows),
            FOOTER,
        ]
    )


def tagged(text, tag):
    return "".join(tag + line for line in text.splitlines(keepends=True))


def parse(text):
    return parse_log([text.encode()], "job.log")


def verdict(text, **expected):
    return judge(parse(text), Expectation(**expected))


def problems(text, **expected):
    return "\n".join(verdict(text, **expected).all_problems)


def notes(text, **expected):
    result = verdict(text, **expected)
    return "\n".join([*result.notes, *(note for run in result.runs for note in run.notes)])
