"""TF-TRT's parameters, and what they are as options of tfkiln.convert."""

from typing import Any, NamedTuple

from ._errors import InputError

DEFAULT_TRT_MAX_WORKSPACE_SIZE_BYTES = 1 << 30

PROFILE_STRATEGY_RANGE = "Range"
PROFILE_STRATEGY_OPTIMAL = "Optimal"
PROFILE_STRATEGY_RANGE_OPTIMAL = "Range+Optimal"
PROFILE_STRATEGY_IMPLICIT_BATCH_MODE_COMPATIBLE = "ImplicitBatchModeCompatible"


def supported_profile_strategies() -> list[str]:
    return [
        PROFILE_STRATEGY_RANGE,
        PROFILE_STRATEGY_OPTIMAL,
        PROFILE_STRATEGY_RANGE_OPTIMAL,
        PROFILE_STRATEGY_IMPLICIT_BATCH_MODE_COMPATIBLE,
    ]


class TrtPrecisionMode:
    FP32 = "FP32"
    FP16 = "FP16"
    INT8 = "INT8"
    # TF-TRT lacks these.
    TF32 = "TF32"
    BF16 = "BF16"
    FP8 = "FP8"

    @classmethod
    def supported_precision_modes(cls) -> list[str]:
        modes = [cls.FP32, cls.FP16, cls.INT8, cls.TF32, cls.BF16, cls.FP8]
        return modes + [mode.lower() for mode in modes]


class TrtConversionParams(NamedTuple):
    """See TrtGraphConverterV2."""

    max_workspace_size_bytes: int = DEFAULT_TRT_MAX_WORKSPACE_SIZE_BYTES
    precision_mode: str = TrtPrecisionMode.FP32
    minimum_segment_size: int = 3
    maximum_cached_engines: int = 1
    use_calibration: bool = True
    allow_build_at_runtime: bool = True


DEFAULT_TRT_CONVERSION_PARAMS = TrtConversionParams()


def options_of(params: TrtConversionParams) -> dict[str, Any]:
    """Raises an InputError, which is a ValueError, for parameters that TF-TRT refuses."""
    modes = TrtPrecisionMode.supported_precision_modes()
    if params.precision_mode not in modes:
        raise InputError(f"the precision mode {params.precision_mode!r} is not one of {', '.join(modes)}")
    if params.minimum_segment_size < 1 and params.minimum_segment_size != -1:
        raise InputError(
            f"the minimum segment size must be positive or -1, not {params.minimum_segment_size}"
        )
    return {
        "workspace_bytes": int(params.max_workspace_size_bytes),  # Scripts write 8e9.
        "precision": params.precision_mode.lower(),
        "minimum_segment_size": params.minimum_segment_size,
        "cached_engines": params.maximum_cached_engines,
        "use_calibration": params.use_calibration,
        "build_at_runtime": params.allow_build_at_runtime,
        "static_engine": False,
    }


def needs_calibration(options: dict[str, Any]) -> bool:
    return options["precision"] in ("int8", "fp8") and bool(options["use_calibration"])
