"""The tools that need no definition: those that madengine's tools.json names."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Tool:
    amd_only: bool = True
    environment: Mapping[str, str] = field(default_factory=dict)
    # What tools.sh calls it: rocprof (either version), rocprofv3, rpd or rocm_trace_lite.
    profiler: str = ""
    # The profiler's options, and the hardware counters that it collects. Neither has a character that needs quoting.
    options: str = ""
    counters: str = ""
    # What its variables start with.
    sampler: str = ""
    # Shell text.
    before: str = ""
    prefix: str = ""
    after: str = ""


def _v3(traces: str, output: str = "", more: str = "", counters: str = "", **environment: str) -> Tool:
    options = [*(f"--{name}-trace" for name in traces.split()), output and f"--output-format {output}", more]
    return Tool(
        environment=environment, profiler="rocprofv3", options=" ".join(filter(None, options)), counters=counters
    )


def _echo(letter: str) -> Tool:
    return Tool(
        False, before=f"echo pre_script {letter}", prefix=f"echo cmd_{letter} &&", after=f"echo post_script {letter}"
    )


# Only counters that rocprofiler-sdk defines for both MI200 and MI300.
_INSTRUCTIONS = "SQ_INSTS_VALU SQ_INSTS_SALU SQ_INSTS_VMEM_RD SQ_INSTS_VMEM_WR SQ_WAIT_INST_ANY"
_WAVES = "SQ_WAVES SQ_WAVE_CYCLES SQ_ACTIVE_INST_VALU"
_ARITHMETIC = " ".join(f"SQ_INSTS_VALU_{kind}_F32" for kind in ("ADD", "MUL", "FMA", "TRANS"))
_TRAFFIC = (
    "TCC_HIT_sum TCC_MISS_sum TCP_TCC_READ_REQ_sum TCP_TCC_WRITE_REQ_sum FETCH_SIZE WRITE_SIZE SQ_LDS_BANK_CONFLICT"
)
# With the process's id, since each rank writes files of its own.
_TABLES = "--stats -o rocprofv3_output_%pid%"
# Stochastic sampling counts cycles, in powers of 2.
_SAMPLING = (
    "--pc-sampling-beta-enabled --pc-sampling-method stochastic "
    "--pc-sampling-unit cycles --pc-sampling-interval 1048576"
)

TOOLS = {
    "rocprof": Tool(profiler="rocprof"),
    "rocprof_hip_only": Tool(profiler="rocprof", options="--hip-trace"),
    "rocprof_sys": Tool(profiler="rocprof", options="--sys-trace"),
    "rocprofv3": _v3("runtime"),
    "rocprofv3_lightweight": _v3("hip kernel", "json"),
    "rocprofv3_perfetto": _v3("hip kernel memory-copy", "pftrace"),
    "rocprofv3_api_overhead": _v3("hip hsa marker runtime", "json", "--stats"),
    "rocprofv3_communication": _v3("hip hsa kernel memory-copy rccl scratch-memory", "pftrace", RCCL_DEBUG="INFO"),
    "rocprofv3_agent": _v3("runtime kernel", "csv", _TABLES),
    "rocprofv3_agent_counter": _v3("runtime kernel", "csv", _TABLES, _INSTRUCTIONS),
    "rocprofv3_compute": _v3("hip kernel", "pftrace csv", counters=f"{_WAVES} {_INSTRUCTIONS} {_ARITHMETIC}"),
    "rocprofv3_memory": _v3(
        "hip kernel memory-copy memory-allocation", "pftrace csv", counters=f"{_TRAFFIC} SQ_INSTS_SMEM"
    ),
    "rocprofv3_full": _v3(
        "hip hsa kernel memory-copy memory-allocation rccl scratch-memory marker runtime",
        "pftrace csv",
        "--stats",
        f"{_WAVES} {_INSTRUCTIONS} {_TRAFFIC}",
        RCCL_DEBUG="INFO",
        HSA_ENABLE_SDMA="0",
    ),
    "rocprofv3_pc_sampling": _v3("hip kernel", "pftrace csv", _SAMPLING),
    "rpd": Tool(profiler="rpd"),
    "rocm_trace_lite": Tool(environment={"RTL_MODE": "lite"}, profiler="rocm_trace_lite"),
    "rocm_trace_lite_default": Tool(environment={"RTL_MODE": "default"}, profiler="rocm_trace_lite"),
    "rocblas_trace": Tool(environment={"ROCBLAS_LAYER": "6"}),
    "hipblaslt_trace": Tool(environment={"HIPBLASLT_LOG_MASK": "32"}),
    "miopen_trace": Tool(environment={"MIOPEN_ENABLE_LOGGING_CMD": "1"}),
    "tensile_trace": Tool(environment={"TENSILE_DB": "0x8000"}),
    # NCCL reads the first two as RCCL does.
    "rccl_trace": Tool(
        False, {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,COLL", "RCCL_KERNEL_COLL_TRACE_ENABLE": "1"}
    ),
    "gpu_info_power_profiler": Tool(False, sampler="POWER"),
    "gpu_info_vram_profiler": Tool(False, sampler="VRAM"),
    "therock_check": Tool(before='sh "$GPUYARD_FILES/tools.sh" therock therock_check || exit'),
    "test_tools_A": _echo("A"),
    "test_tools_B": _echo("B"),
}
